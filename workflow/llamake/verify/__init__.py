"""The reference forward pass and the smoke test."""
