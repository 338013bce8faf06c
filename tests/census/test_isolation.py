import time

import pytest

from llamake.census import isolation


def test_a_job_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(isolation, "TIME_LIMIT_SECONDS", 0.1)
    with pytest.raises(isolation.JobFailed, match="did not finish"):
        isolation.run_isolated(time.sleep, 1000)
