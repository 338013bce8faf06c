"""The one exception that reaches users as a message instead of a traceback."""


class LlamakeError(Exception):
    """A failure the user can mend. The message names the file or key, the cause and the remedy."""
