"""The bound inference core, and generation on top of it."""
