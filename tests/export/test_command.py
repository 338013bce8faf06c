"""`llamake export`, as a user runs it."""

import fcntl
import resource
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from llamake.checkpoint.reader import open_checkpoint
from llamake.cli.main import main
from llamake.export import writer
from llamake.pipeline import one_export
from llamake.tokenizer.reader import read_vocabulary
from tests.support.checkpoints import FAMILIES, hf_tensors, write_hf, write_llama2c, write_meta
from tests.support.spec import Spec


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)

    def invoke(*arguments, fails=False):
        result = CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result.output

    yield invoke
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def hf(tmp_path):
    return write_hf(tmp_path / "hf")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_meta_folder_in_a_fresh_process_under_an_awkward_name(tmp_path):
    place = tmp_path / 'Zoë\'s "models" $HOME [x]'
    source = write_meta(place / "CodeLlama-7b-Instruct", FAMILIES["codellama"], shards=2)
    (place / "torch.py").write_text("raise SystemExit('the working folder is on the path')")
    command = [sys.executable, "-P", "-m", "llamake", "export", "çà [1].bin", "--version", "2"]
    done = subprocess.run(
        [*command, "--meta-llama", source.name], cwd=place, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "no smoke test" in done.stdout
    assert "Code Llama" in done.stderr and "rope_theta 10000, not 1000000" in done.stderr
    model = open_checkpoint(place / "çà [1].bin")
    assert (model.architecture.rope_theta, model.architecture.context_length) == (1e6, 2048)
    assert "[INST]" in model.vocabulary.chat_template


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["m.bin"], "f32.bin"),
        (["m", "--version", "1", "--dtype", "fp32"], "f32.v1.bin"),
        (["m.bin", "--version", "2"], "q8_0.bin"),
        (["m.gguf"], "f32.gguf"),
        (["new/folder/m-Q4_0.GGUF"], "q4_0.gguf"),
        (["m.q4_0.gguf", "--precision", "BF16"], "bf16.gguf"),
    ],
)
def test_flags_choose_the_export(tmp_path, run, arguments, name):
    source = write_llama2c(tmp_path / "training")
    run(*arguments, "--checkpoint", source)
    writer.export(open_checkpoint(source), name, tmp_path / "expected", 1)
    assert (tmp_path / arguments[0]).read_bytes() == (tmp_path / "expected").read_bytes()


@pytest.mark.parametrize(
    "scaling", ["linear:4", '{"type": "linear", "factor": 4}', "{rope_type: linear, factor: 4}"]
)
def test_overrides(tmp_path, run, hf, scaling):
    flags = ["--context-length", 77, "--rope-scaling", scaling, "--chat", "zephyr"]
    run("m.gguf", "--hf", hf, *flags, "--tokenizer", hf / "tokenizer.model")
    model = open_checkpoint(tmp_path / "m.gguf")
    assert (model.architecture.context_length, model.architecture.rope_linear_factor) == (77, 4)
    assert "<|assistant|>" in model.vocabulary.chat_template


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.bin"], "exactly one"),
        (["m.bin", "--hf", "hf", "--checkpoint", "hf"], "exactly one"),
        (["m.gguf", "--hf", "hf", "--version", "2"], "--precision"),
        (["m.bin", "--hf", "hf", "--precision", "q8_0"], "--version"),
        (["m.bin", "--hf", "hf", "--version", "-1"], "--version"),
        (["m.bin", "--hf", "./missing"], "missing does not exist"),
        (["m.bin", "--hf", "hf/missing"], "missing does not exist"),
        (["m.bin", "--hf", "hf", "--revision", "main"], "--revision"),
        (["m.bin", "--hf", "hf", "--rope-scaling", "yarn:4"], "yarn"),
        (["m.bin", "--hf", "hf", "--rope-scaling", "linear:x"], "linear:4"),
        (["m.bin", "--hf", "hf", "--rope-scaling", "4"], "linear:4"),
        (["m.bin", "--hf", "hf", "--chat", "chatmll"], "chatml"),
        (["hf", "--hf", "hf"], "not a regular file"),
        (["hf/model.safetensors", "--hf", "hf"], "part of the source"),
        (["hf/../hf/tokenizer.model", "--hf", "hf"], "part of the source"),
        (["hf/config.json/m.bin", "--hf", "hf"], "config.json"),
    ],
)
def test_mistakes_change_nothing(tmp_path, run, hf, arguments, message):
    before = snapshot(tmp_path)
    assert message in run(*arguments, fails=True)
    assert snapshot(tmp_path) == before


def test_a_file_is_not_its_own_destination_under_another_name(tmp_path, run, hf):
    run("m.bin", "--hf", hf)
    (tmp_path / "link.bin").symlink_to("m.bin")
    assert "part of the source" in run("m.bin", "--checkpoint", "link.bin", fails=True)


def test_a_failure_midway_keeps_the_old_file(tmp_path, run):
    tensors = hf_tensors()
    tensors["lm_head.weight"][-1, -1] = float("nan")
    write_hf(tmp_path / "hf", tensors=tensors)
    (tmp_path / "m.bin").write_text("old")
    before = snapshot(tmp_path)
    assert "lm_head.weight" in run("m.bin", "--hf", "hf", fails=True)
    assert snapshot(tmp_path) == before


def test_too_little_disk_is_said_before_writing(tmp_path, run, hf, monkeypatch):
    monkeypatch.setattr(one_export, "free_disk", lambda _: 1000)
    assert "1.0 kB free" in run("new/m.gguf", "--hf", hf, fails=True)
    assert not (tmp_path / "new").exists()


def test_a_write_that_the_system_refuses_leaves_nothing(tmp_path, run, hf):
    run("compiles.gguf", "--hf", hf)
    before = snapshot(tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "llamake", "export", "m.gguf", "--hf", hf],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "m.gguf" in done.stderr and "Traceback" not in done.stderr
    assert snapshot(tmp_path) == before


def test_what_a_killed_export_left_is_cleared_but_not_a_running_ones(tmp_path, run, hf):
    killed, running = (tmp_path / f".m.gguf.0000000{n}.partial" for n in (0, 1))
    killed.write_text("half")
    running.write_text("half")
    with running.open("rb+") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        run("m.gguf", "--hf", hf)
    assert (killed.exists(), running.exists()) == (False, True)


def test_a_bin_gets_its_tokenizer_unless_another_is_there(tmp_path, run, hf):
    assert "tokenizer.bin too" in run("a.bin", "--hf", hf)
    assert read_vocabulary(tmp_path / "tokenizer.bin").pieces == read_vocabulary(hf).pieces
    assert "tokenizer" not in run("b.bin", "--hf", hf)
    first = (tmp_path / "tokenizer.bin").read_bytes()
    for other in (Spec(vocab_size=800), FAMILIES["llama3"]):
        source = write_hf(tmp_path / f"other{other.vocab_size}", other)
        assert "tokenizer.bin is another tokenizer" in run("c.bin", "--hf", source)
        assert [path.read_bytes() for path in tmp_path.glob("tokenizer.*")] == [first]


def test_a_byte_level_bin_gets_a_tokenizer_gguf(tmp_path, run):
    source = write_hf(tmp_path / "hf", FAMILIES["llama3"])
    run("m.bin", "--hf", source)
    assert open_checkpoint(tmp_path / "m.bin").vocabulary == open_checkpoint(source).vocabulary


def test_only_a_bin_can_do_without_a_tokenizer(tmp_path, run):
    source = write_llama2c(tmp_path / "training")
    source.with_name("tokenizer.model").unlink()
    assert "no tokenizer" in run("m.bin", "--checkpoint", source)
    assert "--tokenizer" in run("m.gguf", "--checkpoint", source, fails=True)


def test_a_checklist_mismatch_is_an_error_that_can_be_waived(tmp_path, run):
    source = write_meta(tmp_path / "meta", shards=2)
    with (source / "consolidated.01.pth").open("r+b") as shard:
        shard.seek(100_000)
        shard.write(bytes(64))
    before = snapshot(tmp_path)
    assert "consolidated.01.pth has the MD5" in run("m.bin", "--meta-llama", source, fails=True)
    assert snapshot(tmp_path) == before
    run("m.bin", "--meta-llama", source, "--no-verify-checklist")


def test_given_content_is_checked_against_its_checklist_once(tmp_path, run, monkeypatch):
    source = write_meta(tmp_path / "meta")
    run("a.gguf", "--meta-llama", source)
    monkeypatch.setattr(one_export, "verify_file", lambda *_: pytest.fail("checked again"))
    run("b.gguf", "--meta-llama", source.rename(tmp_path / "renamed"))


@pytest.mark.parametrize("arguments", [["m.q8_0.gguf"], ["m.bin", "--version", "1"]])
def test_verify_passes_a_good_export(run, hf, arguments):
    assert "passed the smoke test" in run(*arguments, "--hf", hf, "--verify")


def test_verify_keeps_a_bad_export_out(tmp_path, run, hf, monkeypatch):
    def export_and_damage(checkpoint, name, out, *rest):
        size = writer.export(checkpoint, name, out, *rest).size
        with out.open("r+b") as file:
            file.seek(size - 4000)
            file.write(bytes(2000))

    monkeypatch.setattr(one_export, "export", export_and_damage)
    before = snapshot(tmp_path)
    assert "output.weight" in run("m.gguf", "--hf", hf, "--verify", fails=True)
    assert snapshot(tmp_path) == before


@pytest.mark.real
def test_a_repository_on_the_hub(tmp_path, run, smollm2):
    revision = smollm2["instruct"].name
    run("m.q4_0.gguf", "--hf", "HuggingFaceTB/SmolLM2-135M-Instruct", "--revision", revision)
    assert open_checkpoint(tmp_path / "m.q4_0.gguf").architecture.n_layers == 30
