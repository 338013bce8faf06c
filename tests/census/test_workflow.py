import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from llamake.census.entry import read_survey
from tests.census.small_models import SMALL
from tests.support.checkpoints import Spec, write_hf

AUTO_MAP = {"AutoConfig": "toy_model.ToyConfig", "AutoModelForCausalLM": "toy_model.ToyModel"}


class Project:
    def __init__(self, folder, **environment):
        self.folder, self.results = folder, folder / "results" / "ops"
        self.environment = os.environ | {
            "TOY_MARK": str(folder / "ran"),
            "HF_HOME": str(folder / "hf"),
            "HF_HUB_OFFLINE": "1",
            **environment,
        }
        write_hf(folder / "model", Spec())

    def configure(self, **ops):
        config = {"models": {"tiny": {"plain": {"path": "model"}}}, "ops": ops}
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))

    def llamake(self, *arguments, status=0):
        command = [sys.executable, "-m", "llamake", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def build(self, *targets, status=0):
        return self.llamake("build", *(targets or ["ops"]), "--cores", "2", status=status)

    def write_toy(self, **config):
        (self.folder / "toy").mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("toy_model.py"), self.folder / "toy")
        content = {"model_type": "toy", "auto_map": AUTO_MAP, **config}
        (self.folder / "toy" / "config.json").write_text(json.dumps(content))

    @property
    def census(self):
        return json.loads((self.results / "operators.json").read_bytes())


def traced(output):
    return re.findall(r"census: traced (\S+)", output)


def test_only_what_changed_is_traced_and_results_are_mended(tmp_path):
    project = Project(tmp_path, LLAMAKE_CACHE=str(tmp_path / "store"))
    (tmp_path / "model" / "model.safetensors").unlink()
    project.configure(survey=False)
    assert traced(project.build()) == ["tiny/plain"]
    assert "Nothing to be done" in project.build()

    project.configure(survey=False, models={"<b>bert": {"config": SMALL["bert"]}})
    assert traced(project.build()) == ["<b>bert"]
    listed = (project.results / "operators.txt").read_text()
    assert listed.splitlines() == sorted(project.census["operators"])
    assert project.census["operators"]["aten.gelu.default"]["models"] == ["<b>bert"]
    assert "2 of 2 models run" in project.llamake("ops", "check", "results/ops/operators.txt")

    (project.results / "operators.txt").write_text("edited")
    shutil.rmtree(tmp_path / ".snakemake")
    assert traced(project.build()) == []
    assert (project.results / "operators.txt").read_text() == listed

    project.build("ops", "--report", "report.html")
    assert "operators.html" in (tmp_path / "report.html").read_text()


def test_own_code_runs_only_when_trusted_and_failures_stop_nothing(tmp_path):
    project = Project(tmp_path, LLAMAKE_CACHE=str(tmp_path / "store"))
    project.write_toy()
    disguised = {
        "path": "toy",
        "config": SMALL["llama"] | {"_attn_implementation": "someone/kernel"},
    }
    models = {"toy": {"path": "toy"}, "disguised": disguised, "lost": {"path": "nowhere"}}
    project.configure(survey=False, models=models)
    assert "toy was not traced" in project.build()
    assert not (tmp_path / "ran").exists()
    assert "trust_remote_code: true" in project.census["untraced"]["toy"]
    assert "nowhere" in project.census["untraced"]["lost"]
    assert list(project.census["models"]) == ["tiny/plain", "disguised (stand-in: llama)"]

    trusted = {"path": "toy", "trust_remote_code": True}
    faulty = {fault: trusted | {"config": {"fault": fault}} for fault in ("abort", "no loss")}
    project.configure(survey=False, models={"toy": trusted, **faulty})
    assert "backward was not traced: NotImplementedError: it cannot train" in project.build()
    census = project.census
    assert (tmp_path / "ran").exists()
    assert census["operators"]["aten.erfinv.default"]["models"] == ["no loss", "toy"]
    assert (census["models"]["toy"]["layers"], census["models"]["toy"]["traced_layers"]) == (4, 1)
    assert census["untraced"] == {"abort": "its process was killed by SIGABRT"}
    assert "its training could not be traced" in project.llamake(
        "ops", "check", "results/ops/operators.txt"
    )

    code = tmp_path / "toy" / "toy_model.py"
    before = code.stat()
    code.write_text(code.read_text().replace(".erfinv()", ".arcsin()"))
    os.utime(code, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "input toy_model.py changed" in project.build()
    assert "aten.asin.default" in project.census["operators"]


def test_all_needs_no_transformers_and_ops_says_what_to_install(tmp_path):
    packages = Path(yaml.__file__).parent.parent
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    for package in packages.iterdir():
        if not package.name.startswith("transformers"):
            (site / package.name).symlink_to(package)
    project = Project(tmp_path)
    project.configure()
    done = [
        subprocess.run(
            [tmp_path / "venv/bin/python", "-m", "llamake", "build", target],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        for target in ("all", "ops")
    ]
    assert [each.returncode for each in done] == [0, 1], done[0].stderr
    assert "`ops` extra" in done[1].stderr


def test_the_survey_finds_most_published_operators(tmp_path, data):
    project = Project(tmp_path)
    project.configure()
    project.build()
    census, survey = project.census, read_survey()
    published = set((data / "published-operators.txt").read_text().split())
    surveyed = {
        name for name, found in census["operators"].items() if found["models"] != ["tiny/plain"]
    }
    assert (len(survey), census["untraced"]) == (27, {})
    assert len(published & surveyed) >= 105
    assert '"failure"' not in json.dumps(census["models"])
    for name, entry in survey.items():
        assert (name in census["models"]) == ("stand_in" not in entry)
    # Twice the weights that a token meets, and under 3% more for attention over 512 tokens.
    for label, billions in {"llama-2-13b-chat": 12.85, "mixtral-8x22b": 39.0}.items():
        model = census["models"][label]
        assert model["forward_flops"] / model["tokens"] == pytest.approx(2e9 * billions, rel=0.03)
