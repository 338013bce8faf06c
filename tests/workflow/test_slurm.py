import os

import pytest

from tests.support.project import CHECKOUT


@pytest.mark.skipif(os.geteuid() != 0, reason="Slurm's daemons need root")
def test_a_cluster_gives_the_same_bytes(project, first_build, forget, program, tmp_path):
    program("slurmctld")
    forget(project.cache, "tokenizer", "reference", "export", "smoke")
    project.wrapper = [CHECKOUT / "tests/support/with_slurm.sh", tmp_path / "slurm"]
    # This cluster keeps no accounts, and its jobs end in seconds.
    polling = ["--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=2"]
    outcome = project.build("plain", f"--profile={CHECKOUT}/profiles/slurm", *polling)
    assert {"plain: export f32.gguf", "plain: smoke q8_0.gguf"} <= outcome.built
    assert project.results() == {
        n: data for n, data in first_build.results.items() if "/plain/" in n
    }
    completed = (tmp_path / "slurm/completed.txt").read_text()
    assert completed.count("JobState=COMPLETED") == 7 and "TimeLimit=6" in completed
