"""Vocabulary readers and writers, the codec, and prompt formats."""
