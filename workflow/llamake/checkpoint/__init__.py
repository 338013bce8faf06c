"""Readers that turn each checkpoint format into one lazy description."""
