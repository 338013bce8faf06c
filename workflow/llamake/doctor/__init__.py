"""What a machine can build and run, and why a device fails."""
