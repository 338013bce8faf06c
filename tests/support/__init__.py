"""Generated checkpoints and tokenizers. Nothing here imports llamake."""
