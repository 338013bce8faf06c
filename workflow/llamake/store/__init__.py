"""A content-addressed cache that knows nothing of models."""
