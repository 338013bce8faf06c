"""Writers that stream a checkpoint into a weight file."""
