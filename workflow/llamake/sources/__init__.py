"""Brings checkpoints from the hub and from URLs onto this machine."""
