"""Meta's folders: shards, what is inferred, and the checklist."""

import hashlib
import json
import shutil

import pytest
import torch

from llamake.checkpoint.checklist import read_checklist, verify_file
from llamake.checkpoint.files import checkpoint_files
from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from tests.checkpoint.helpers import ABSENT, assert_refused, assert_same_tensors, edit_json
from tests.support.checkpoints import FAMILIES, write_hf, write_meta
from tests.support.spec import Spec

FOUR_WAYS = Spec(n_kv_heads=4)


@pytest.mark.parametrize(("shards", "axis"), [(1, 1), (2, 0), (2, 1), (4, 0), (4, 1)])
def test_one_model_in_metas_and_hugging_faces_layout(tmp_path, shards, axis):
    folder = write_meta(tmp_path / "meta", FOUR_WAYS, shards=shards, embedding_axis=axis)
    edit_json(folder / "params.json", n_kv_heads=ABSENT)
    meta = open_checkpoint(folder, Overrides(context_length=256))
    hf = open_checkpoint(write_hf(tmp_path / "hf", FOUR_WAYS))
    assert meta.architecture == hf.architecture
    assert_same_tensors(meta, hf)


@pytest.mark.parametrize(
    ("params", "theta", "context"),
    [("llama2/params-7b.json", 1e4, 4096), ("codellama-7b-meta/params.json", 1e6, 16384)],
)
def test_real_params_leave_the_vocabulary_size_to_the_tensors(
    tmp_path, data, params, theta, context
):
    small = {"dim": 128, "n_layers": 2, "n_heads": 8}
    (write_meta(tmp_path) / "params.json").write_text(
        json.dumps(json.loads((data / params).read_text()) | small)
    )
    a = open_checkpoint(tmp_path).architecture
    assert (a.vocab_size, a.n_kv_heads, a.rope_theta, a.context_length) == (768, 2, theta, context)


@pytest.mark.parametrize(
    ("tokenizer", "params", "context", "release"),
    [
        ("sentencepiece", {}, 4096, "Llama 2"),
        ("sentencepiece", {"rope_theta": 1e6}, 16384, "Code Llama"),
        ("tiktoken", {"rope_theta": 5e5}, 8192, "Llama 3,"),
        ("tiktoken", {"use_scaled_rope": True, "rope_scale_factor": 8}, 131072, "Llama 3.1"),
    ],
)
def test_the_context_is_inferred_and_says_so(tmp_path, tokenizer, params, context, release):
    checkpoint = open_checkpoint(write_meta(tmp_path, tokenizer=tokenizer, params=params))
    assert checkpoint.architecture.context_length == context
    assert release in checkpoint.inferred["context_length"]
    chosen = open_checkpoint(tmp_path, Overrides(context_length=100))
    assert (chosen.architecture.context_length, chosen.inferred) == (100, {})


def test_a_rope_factor_that_cannot_be_inferred_is_asked_for(tmp_path):
    write_meta(tmp_path, FAMILIES["llama3"], tokenizer="tiktoken", params={"use_scaled_rope": True})
    assert_refused(tmp_path, "Set rope_scaling")
    divisors = open_checkpoint(tmp_path, Overrides(rope_scaling={"factor": 32})).architecture
    assert (divisors.rope_divisors[0], divisors.rope_divisors[-1]) == (1, 32)


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"moe": {"num_experts": 8}}, "moe"),
        ({"vision_chunk_size": 448}, "vision_chunk_size"),
        ({"quantization_args": {"group_size": 32}}, "quantization_args"),
        ({"n_kv_heads": 8}, "attention.wk"),
        ({"vocab_size": 32000}, "vocab_size.*768"),
        ({"dim": 256}, "tok_embeddings.*shape"),
        ({"n_layers": None}, "n_layers"),
    ],
)
def test_refusals_name_their_cause(tmp_path, params, named):
    assert_refused(write_meta(tmp_path, params=params), named)


@pytest.mark.parametrize("lost", [[0], [1], [3], [2, 3], [1, 2, 3], [0, 1, 2, 3]])
def test_a_missing_shard_is_named(tmp_path, lost):
    write_meta(tmp_path, FOUR_WAYS, shards=4)
    for number in lost:
        (tmp_path / f"consolidated.0{number}.pth").unlink()
    assert_refused(tmp_path, f"lacks the shard consolidated.0{lost[0]}.pth")


def edit_shard(path, edit):
    tensors = torch.load(path, weights_only=True)
    edit(tensors)
    torch.save(tensors, path)


def test_a_tensor_missing_from_one_shard_is_named(tmp_path):
    shard = write_meta(tmp_path, shards=2) / "consolidated.01.pth"
    edit_shard(shard, lambda tensors: tensors.pop("layers.1.feed_forward.w3.weight"))
    assert_refused(tmp_path, "consolidated.01.pth lacks the tensor layers.1.feed_forward.w3")


def test_a_shard_of_another_model_is_refused(tmp_path):
    other = Spec(hidden_dim=64)
    write_meta(tmp_path / "a", shards=2)
    shutil.copy(write_meta(tmp_path / "b", other, shards=2) / "consolidated.01.pth", tmp_path / "a")
    assert_refused(tmp_path / "a", "one and the same model")


def test_ropes_frequencies_are_not_a_weight(tmp_path):
    shard = write_meta(tmp_path / "old") / "consolidated.00.pth"
    edit_shard(shard, lambda tensors: tensors.update({"rope.freqs": torch.ones(8)}))
    assert_same_tensors(
        open_checkpoint(shard.parent), open_checkpoint(write_meta(tmp_path / "new"))
    )


def test_llama_2s_tokenizer_and_its_checklist_lie_one_folder_up(tmp_path, monkeypatch):
    folder = write_meta(tmp_path / "llama-2-7b")
    tokenizer = (folder / "tokenizer.model").rename(tmp_path / "tokenizer.model")
    *lines, tokenizer_line = (folder / "checklist.chk").read_text().splitlines()
    (folder / "checklist.chk").write_text("\n".join(lines))
    (tmp_path / "tokenizer_checklist.chk").write_text(tokenizer_line)
    monkeypatch.chdir(folder)
    for path in (folder, folder.relative_to(folder), folder / "consolidated.00.pth"):
        assert len(open_checkpoint(path).vocabulary) == 768
        assert checkpoint_files(path)["tokenizer.model"] == tokenizer
        assert set(read_checklist(path)) == {"consolidated.00.pth", "params.json", tokenizer.name}


def test_metas_real_checklist(tmp_path, data):
    shutil.copytree(data / "codellama-7b-meta", tmp_path, dirs_exist_ok=True)
    tmp_path.chmod(0o700)
    with pytest.raises(LlamakeError, match=r"lacks the shard consolidated\.00\.pth"):
        read_checklist(tmp_path)
    (tmp_path / "consolidated.00.pth").write_text("not the real weights")
    md5s = read_checklist(tmp_path)
    verify_file(tmp_path / "params.json", md5s["params.json"])
    verify_file(tmp_path / "tokenizer.model", md5s["tokenizer.model"])
    with pytest.raises(LlamakeError, match="verify_checklist: false"):
        verify_file(tmp_path / "consolidated.00.pth", md5s["consolidated.00.pth"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "line", ["{0}  {2}\r\n", "\n{1} *./{2} \n\n", "# mine\n{0}\t7B\\{2}", "MD5 ({2}) = {0}\n"]
)
def test_checklists_as_tools_write_them(tmp_path, encoding, line):
    for name in ("params.json", "consolidated.00.pth"):
        (tmp_path / name).write_text("{}")
    md5 = hashlib.md5(b"{}").hexdigest()
    text = line.format(md5, md5.upper(), "params.json") + f"\n{md5}  README.md"
    (tmp_path / "checklist.chk").write_text(text, encoding=encoding)
    assert read_checklist(tmp_path) == {"params.json": md5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("abc params.json", "line 1"), (f"{'0' * 32} a\n{'1' * 32} a", "two MD5s"), ("<html>", "web")],
)
def test_a_checklist_that_cannot_be_read_is_an_error(tmp_path, text, cause):
    (tmp_path / "params.json").write_text("{}")
    (tmp_path / "checklist.chk").write_text(text)
    with pytest.raises(LlamakeError, match=cause):
        read_checklist(tmp_path)
