"""Generated checkpoints, and the outside programs that tests compare with."""
