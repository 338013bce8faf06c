"""The operator census: tracing, gap checks and replay."""
