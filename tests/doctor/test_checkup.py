import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from llamake import machine
from llamake.checkpoint.reader import open_checkpoint
from llamake.cli.main import main
from llamake.export.writer import plan_export
from llamake.locations import ROOT_DIR
from llamake.pipeline.config import load_config
from llamake.runtime.core import instruction_sets
from tests.support.checkpoints import Spec, write_hf

EXPORTS = ["f32.gguf", "q8_0.gguf"]


@pytest.fixture
def project(tmp_path, monkeypatch, stand_in):
    """A folder whose config names a small checkpoint, beside healthy stand-in devices."""
    stand_in()
    monkeypatch.chdir(tmp_path)
    write_hf(tmp_path / "model", Spec())
    configure({"path": "model"})
    return tmp_path


def configure(variant):
    with open("config.yaml", "w") as file:  # noqa: PTH123
        yaml.safe_dump({"models": {"tiny": {"plain": variant}}, "exports": EXPORTS}, file)


def doctor(*options):
    return CliRunner().invoke(main, ["doctor", *options], catch_exceptions=False)


def findings():
    result = doctor("--json")
    return result.exit_code, json.loads(result.stdout)


def test_a_healthy_machine(project):
    status, found = findings()
    assert (status, found["can_build"], found["problems"]) == (0, True, [])
    assert found["machine"]["kernels"] == instruction_sets()[1]
    assert found["machine"]["cache"] == os.environ["LLAMAKE_CACHE"]
    for artifact, export in zip(found["artifacts"], EXPORTS, strict=True):
        assert artifact["name"] == f"results/tiny/plain/model.{export}"
        assert artifact["disk"] == pytest.approx(
            plan_export(open_checkpoint(project / "model"), export).size, rel=0.06
        )
    assert sorted(path.name for path in project.iterdir()) == ["config.yaml", "model"]


def test_a_broken_accelerator_is_shown_but_stops_no_build(project, stand_in):
    stand_in(FAULT_CALL="aclrtSetDevice", FAULT="abort")
    result = doctor()
    assert result.exit_code == 0
    for words in (
        "aclrtSetDevice failed",
        "SIGABRT",
        "[red]Card 0",
        "core runs on the CPU",
        "can work",
    ):
        assert words in result.stdout


def test_no_compiler_gets_the_advice_that_a_build_gives(project, tmp_path):
    environment = os.environ | {"CC": "no-such-cc", "LLAMAKE_CACHE": str(tmp_path / "store")}
    examined, built = (
        subprocess.run(
            [sys.executable, "-m", "llamake", *words],
            env=environment,
            capture_output=True,
            text=True,
        )
        for words in (["doctor", "--json"], ["build", "--cores", "1", "all"])
    )
    (problem,) = json.loads(examined.stdout)["problems"]
    assert (examined.returncode, built.returncode) == (1, 1)
    assert "Install gcc" in problem["message"]
    assert problem["message"] in built.stderr


def test_artifacts_must_fit_on_the_disk_together(project, monkeypatch):
    larger, smaller = (artifact["disk"] for artifact in findings()[1]["artifacts"])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=larger + smaller - 1))
    status, found = findings()
    assert status == 1
    assert [artifact["fits_disk"] for artifact in found["artifacts"]] == [True, False]
    assert machine.DISK_REMEDY in found["problems"][0]["message"]


def test_what_is_built_needs_no_more_disk(project, monkeypatch):
    subprocess.run([sys.executable, "-m", "llamake", "build", "--cores", "2", "all"], check=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert findings()[0] == 0
    write_hf(project / "model", Spec(seed=9))
    assert findings()[0] == 1


def test_little_memory_is_a_warning(project, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**8))
    status, found = findings()
    assert status == 0
    assert not any(artifact["fits_memory"] for artifact in found["artifacts"])
    assert "100.0 MB is available" in found["problems"][0]["message"]


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ({"path": "elsewhere"}, "elsewhere does not exist"),
        ({"paht": "model"}, "Did you mean 'path'"),
        ({"path": "model", "chat": "absent.jinja"}, "absent.jinja"),
    ],
)
def test_a_config_that_cannot_build_still_gets_the_rest_of_the_report(project, variant, words):
    configure(variant)
    status, found = findings()
    assert status == 1
    assert words in found["problems"][0]["message"]
    assert found["machine"]["cores"] >= 1
    assert found["accelerators"][0]["devices"]


def test_the_example_is_sized_from_its_config_alone(project):
    """The hub's cache holds only a config with Llama 3.1 8B's widths, of 8.03 billion weights."""
    example = ROOT_DIR / "examples" / "llama-3.1-8b.yaml"
    (variant,) = load_config([example]).variants
    repository = project / "hub" / f"models--{variant.hub.replace('/', '--')}"
    for name, content in {
        "refs/main": "0" * 40,
        f"snapshots/{'0' * 40}/config.json": json.dumps(
            {
                "model_type": "llama",
                "hidden_size": 4096,
                "intermediate_size": 14336,
                "num_hidden_layers": 32,
                "num_attention_heads": 32,
                "num_key_value_heads": 8,
                "vocab_size": 128256,
            }
        ),
    }.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(content)
    done = subprocess.run(
        [sys.executable, "-m", "llamake", "doctor", "--json", "--configfile", example],
        env=os.environ | {"HF_HUB_CACHE": str(project / "hub"), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
    )
    sizes = [round(artifact["disk"] / 1e9, 1) for artifact in json.loads(done.stdout)["artifacts"]]
    assert sizes == [16.1, 4.5, 8.5]
