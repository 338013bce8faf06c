import re
from pathlib import Path

import pytest
import yaml

from llamake.cli.build import targets_first
from llamake.errors import LlamakeError
from llamake.export.targets import EXPORTS
from llamake.pipeline.config import load_config
from llamake.pipeline.config_file import SCHEMAS_DIR
from tests.support.project import CHECKOUT, Project

CLEAN = "models:\n  mödel:\n    plain:\n      path: weights\nexports: [q8_0.gguf]\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        Path("config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config()

    return load


def variant(settings):
    return f"models: {{m: {{plain: {{{settings}}}}}}}"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}\n\n",
    ],
    ids=["crlf", "bom", "utf-16", "document marker"],
)
def test_a_config_as_people_save_it(load, saved):
    assert load(saved) == load(CLEAN)
    assert load(saved).variants[0].path == str(Path("weights").absolute())


def test_what_yaml_would_take_for_something_else(load):
    settings = "hub: a/b, revision: 0123456, smoke: {limits: {f32: {max_kl: 1e-3}}}"
    text = "models: {3.10: {no: {" + settings + "}}}"
    (found,) = load(text).variants
    assert (found.label, found.revision) == ("3.10/no", "0123456")
    assert found.smoke == {"limits": {"f32": {"max_kl": 0.001}}}


def test_anchors_and_home(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    text = "models: {m: {a: &a {path: ~/x, context_length: 8}, b: {<<: *a, path: /y}}}"
    found = [(v.path, v.context_length) for v in load(text).variants]
    assert found == [("/home/someone/x", 8), ("/y", 8)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modles: {}", "unknown key 'modles'. Did you mean 'models'?"),
        (
            variant("hub: a/b, revison: c"),
            "models.m.plain: unknown key 'revison'. Did you mean 'revision'?",
        ),
        (variant("path: x, exports: [Q8_0.gguf]"), "Did you mean 'q8_0.gguf'?"),
        (variant("path: x, smoke: {prompt: [a]}"), "Did you mean 'prompts'?"),
        (
            variant("path: x, hub: a/b"),
            "exactly one source of hub, path and urls, but has hub and path",
        ),
        (variant("chat: none"), "but has none"),
        (variant("path: x, revision: c"), "`revision` goes with `hub`"),
        (variant("path: x, chat: lama2"), "neither a file nor a known template"),
        (variant("path: x, context_length: 0"), "context_length: must be a whole number from 1 up"),
        (
            variant("urls: {a: {url: 'ftp://h?s3cr3t', sha256: " + "a" * 64 + "}}"),
            "an http or https",
        ),
        (variant("urls: {a: 'https://h?s3cr3t'}"), "must be a mapping with url and sha256"),
        (
            variant("urls: {../a: {url: 'https://h', sha256: " + "a" * 64 + "}}"),
            "'../a' must be a name",
        ),
        ("models: {m: {dist: {path: x}}}", "'dist' must be another name"),
        ("models: {../m: {plain: {path: x}}}", "'../m' must be a name"),
        ("models:\n  m:\n    a: {path: x}\n    a: {path: y}", "line 4: the key 'a' is there twice"),
        ("models:\n\tm: https://h?s3cr3t", "line 2"),
        ("models: &a {m: *a}", "counting aliases"),
        ("push: true", "needs a remote"),
        ("", "holds no keys"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_config_names_the_key_and_the_cause(load, text, message):
    with pytest.raises(LlamakeError, match=f"^config.yaml.*{re.escape(message)}") as refusal:
        load(text)
    assert "s3cr3t" not in str(refusal.value)


def test_the_terminal_shows_a_config_error_without_a_traceback(tmp_path):
    project = Project(tmp_path / "project", tmp_path / "cache")
    assert "Did you mean 'path'?" in project.configure({"plain": {"paht": "x"}}).fail()
    assert "is that of a rule" in project.configure({"smoke_test": "x"}).fail()


def test_the_environment_beats_the_cache_key(load, monkeypatch, tmp_path):
    monkeypatch.setenv("LLAMAKE_CACHE", "first")
    assert load("cache: second").cache == tmp_path / "first"
    monkeypatch.delenv("LLAMAKE_CACHE")
    assert load("cache: second").cache == tmp_path / "second"


@pytest.mark.parametrize(
    "example", sorted((CHECKOUT / "examples").glob("*.yaml")), ids=lambda f: f.name
)
def test_examples_are_valid(example):
    assert load_config([example]).variants


def test_the_schema_lists_every_export():
    schema = yaml.safe_load((SCHEMAS_DIR / "config.schema.yaml").read_text())
    assert schema["$defs"]["exports"]["items"]["enum"] == list(EXPORTS)


def test_the_conda_environment_has_the_pinned_versions():
    environment = yaml.safe_load((CHECKOUT / "envs/llamake.yaml").read_text())
    pins = (CHECKOUT / "envs/requirements.txt").read_text().splitlines()
    assert "torch==2.13.0" in pins and set(environment["dependencies"][-1]["pip"]) <= set(pins)


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        ("--cores 8 all", "--cores 8 all"),
        ("--configfile a.yaml b.yml plain -n", "plain --configfile a.yaml b.yml -n"),
        (
            "--configfile settings results/m/v/manifest.json",
            "results/m/v/manifest.json --configfile settings",
        ),
    ],
)
def test_targets_move_out_of_configfiles_reach(given, passed):
    assert targets_first(given.split()) == passed.split()
