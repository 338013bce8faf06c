"""Imported by the fork server alone, before PyTorch, to keep its children off the terminal."""

import logging
import signal
import warnings

# Ctrl-C ends them without a traceback.
signal.signal(signal.SIGINT, signal.SIG_DFL)
# PyTorch logs errors that a trace handles, such as a value asked of a fake tensor.
logging.disable(logging.ERROR)
warnings.simplefilter("ignore")
