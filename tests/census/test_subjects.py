import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from llamake.census.entry import read_survey
from llamake.census.models import empty_model, load_config
from llamake.census.subjects import find_subjects
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.pipeline.config import load_config as load_project_config
from llamake.pipeline.preview import preview
from llamake.pipeline.variant import Variant
from llamake.sources.urls import address_variable
from llamake.store.store import Store
from tests.support.checkpoints import FAMILIES, Spec, write_hf, write_llama2c, write_meta


def variant(**source):
    return Variant("tiny", "plain", ["f32.gguf"], **source)


def subject(**source):
    (found,), untraced = find_subjects([variant(**source)], {"survey": False}, Store())
    assert untraced == {}
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_a_configured_model_is_the_one_that_transformers_loads(tmp_path, family):
    from transformers import AutoModelForCausalLM

    folder = write_hf(tmp_path / "model", FAMILIES[family])
    entry = subject(path=str(folder)).entry
    ours, theirs = (
        empty_model(entry, load_config(entry)),
        AutoModelForCausalLM.from_pretrained(folder),
    )

    def describe(model):
        weights = {name: (each.shape, each.dtype) for name, each in model.named_parameters()}
        return type(model), weights, getattr(model.config, "sliding_window", None)

    assert describe(ours) == describe(theirs)


def test_every_format_of_one_model_gives_one_entry(tmp_path):
    spec = Spec(dtype="float32", tied=True, rope_theta=1e4, norm_eps=1e-5)
    paths = [
        write(tmp_path / write.__name__, spec) for write in (write_hf, write_meta, write_llama2c)
    ]
    first, *others = (subject(path=str(path)).entry for path in paths)
    assert others == [first, first]


def test_metas_params_give_the_widths_of_its_conversion(data):
    meta, converted = (
        preview(variant(path=str(data / f"codellama-7b-{kind}")), Store())
        for kind in ("meta", "hf")
    )
    assert meta.architecture.tensor_shapes() == converted.architecture.tensor_shapes()


def test_llama_3s_feed_forward_follows_from_its_params(tmp_path):
    params = {"dim": 4096, "n_layers": 32, "n_heads": 32, "n_kv_heads": 8, "vocab_size": 128256}
    (tmp_path / "params.json").write_text(
        json.dumps(params | {"ffn_dim_multiplier": 1.3, "multiple_of": 1024})
    )
    assert preview(variant(path=str(tmp_path)), Store()).architecture.parameters == 8_030_261_248


def test_of_a_source_by_urls_only_the_settings_are_fetched(tmp_path, monkeypatch):
    folder, asked = write_hf(tmp_path / "model", Spec(seed=5, n_layers=7)), []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    digests = {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()
    }
    monkeypatch.setenv("LLAMAKE_CACHE", str(tmp_path / "store"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, digest in digests.items():
            monkeypatch.setenv(
                address_variable(digest), f"http://127.0.0.1:{server.server_port}/{name}"
            )
        found = preview(variant(urls=digests), Store())
        server.shutdown()
    assert found.architecture == open_checkpoint(folder).architecture
    assert asked == ["/config.json"]


@pytest.mark.real
def test_of_a_hub_model_only_the_config_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert subject(hub="HuggingFaceTB/SmolLM2-135M").entry.config["hidden_size"] == 576
    assert [file.name for file in tmp_path.glob("*/snapshots/*/*")] == ["config.json"]


def test_the_survey_fits_the_schema_and_cites_its_widths():
    survey = read_survey()
    assert load_project_config(overrides={"ops": {"models": survey}}).ops["models"] == survey
    assert all(entry["widths"] for entry in survey.values())


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"config": {}, "trust_remote": True}, "Did you mean 'trust_remote_code'"),
        ({"path": "a", "trust_remote_code": "no"}, "true or false"),
        ({"path": "a", "hub": "b/c"}, "one of `hub` and `path`"),
        ({}, "with `config`"),
    ],
)
def test_a_wrong_entry_is_refused(entry, words):
    with pytest.raises(LlamakeError, match=words):
        load_project_config(overrides={"ops": {"models": {"mine": entry}}})
