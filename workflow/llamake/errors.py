"""Exceptions that reach users as a message instead of a traceback."""


class LlamakeError(Exception):
    """A failure the user can mend. The message names the file or key, the cause and the remedy."""


class HubUnreachable(LlamakeError):
    """The hub gave no answer, so what is already on this machine may stand in for it."""
