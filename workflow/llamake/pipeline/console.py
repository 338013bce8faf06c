"""Keeps Snakemake's dozen lines per job from burying what the jobs themselves say."""

import logging

from llamake.pipeline.job import FAILURES_DIR

ROUTINE_EVENTS = (
    "job_info",
    "job_started",
    "job_finished",
    "progress",
    "resources_info",
    "run_info",
)
ROUTINE_TEXTS = ("Select jobs to", "Using shell", "Conda environments: ignored")


class _WorthReading(logging.Filter):
    interrupted = False

    def filter(self, record: logging.LogRecord) -> bool:
        event, text = str(getattr(record, "event", "")), str(record.msg)
        self.interrupted |= text.startswith("Terminating processes on user request")
        if event == "job_error" or "CalledProcessError in file" in text:
            # A job that was killed, say for want of memory, could give no reason of its own.
            return not self.interrupted and not any(FAILURES_DIR.glob("*"))
        return event not in ROUTINE_EVENTS and not text.startswith(ROUTINE_TEXTS)


def mute_routine_messages() -> None:
    """On the terminal only: Snakemake's log file and logger plugins still get everything."""
    for handler in logging.getLogger("snakemake.logging").handlers:
        if getattr(handler, "name", None) == "DefaultStreamHandler":
            handler.addFilter(_WorthReading())
