"""llama2.c's weight files: the stock bytes where stock is right, and the truth where it is not."""

import hashlib
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch

from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.export.llama2c import bin_architecture
from llamake.export.targets import BIN_VERSIONS
from llamake.export.writer import check_exportable, export
from llamake.tokenizer.llama2c import write_tokenizer_bin
from tests.export.stock_inputs import split_tables, write_input
from tests.support.checkpoints import FAMILIES, write_hf, write_meta
from tests.support.spec import Spec

# The start of the SHA-256 of what llama2.c's export.py writes as versions 0, 1 and 2.
# Version 0 is hashed without its cosine and sine tables, whose last bit depends on the processor.
STOCK_DIGESTS = {
    "training": ["edc36aa896f6c14a0fa3", "69e3cf34ee7ae02a022c", "2e0165e0b42292bc2c06"],
    "meta": ["cc9a1f37196981e31e93", "d28f1b7fff50352a4658", "afb50b254ca0c0379919"],
    "meta-tied": ["24c87bda505e3f698a02", "11829bc7ed4d23dd485d", "25e23ea0bd6b54e353eb"],
    "hf": ["7776f3876166ee5cfff3", "491ec1cf31a8aec427a4", "f72c6b66850d16cf34dc"],
    "hf-narrow": ["745338dbc4611087900c", "5ffde9845a6dc14f72e1", "d8b84f39a6851ff66359"],
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("source", STOCK_DIGESTS)
def test_files_equal_export_pys(tmp_path, out, source):
    checkpoint = open_checkpoint(write_input(source, tmp_path / "source"))
    digests = []
    for name, version in BIN_VERSIONS.items():
        assert not any("wrong" in note for note in export(checkpoint, name, out, 2).notes)
        content = out.read_bytes() if version else split_tables(out.read_bytes())[0]
        digests.append(hashlib.sha256(content).hexdigest()[:20])
    assert digests == STOCK_DIGESTS[source]


@pytest.mark.parametrize("head_size", [16, 48, 64, 128])
def test_tables_equal_torchs_but_for_the_last_bit(tmp_path, out, head_size):
    spec = Spec(dim=2 * head_size, n_heads=2, n_layers=1, context_length=9000)
    export(open_checkpoint(write_hf(tmp_path / "source", spec)), "f32.bin", out, 2)
    exponents = torch.arange(0, head_size, 2).float() / head_size
    angles = torch.arange(9000).float()[:, None] * (1 / (1e4 ** exponents.double()).float())
    expected = torch.cat([angles.cos(), angles.sin()]).numpy().ravel()
    np.testing.assert_array_max_ulp(split_tables(out.read_bytes())[1], expected, 1)


def test_a_real_stock_file_is_written_back_as_it_was(data, out):
    stock = data / "stories260K" / "stories260K.bin"
    export(open_checkpoint(stock), "f32.bin", out, 2)
    ours, theirs = split_tables(out.read_bytes()), split_tables(stock.read_bytes())
    assert ours[0] == theirs[0]
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)


def test_the_group_divides_every_row(data, out):
    source = open_checkpoint(data / "stories260K" / "stories260K.bin")  # dim 64, hidden 172
    assert "Groups hold 4" in export(source, "q8_0.bin", out, 2).notes[0]
    assert struct.unpack_from("<i", out.read_bytes(), 37) == (4,)
    for name, tensor in open_checkpoint(out).tensors.items():
        expected = source.tensors[name].read()
        np.testing.assert_allclose(tensor.read(), expected, atol=np.abs(expected).max() / 253)


@pytest.mark.parametrize("name", BIN_VERSIONS)
@pytest.mark.parametrize(
    ("spec", "constant"),
    [
        (FAMILIES["codellama"], "rope_theta 10000, not 1000000"),
        (Spec(norm_eps=1e-6), "norm_eps 1e-05, not 1e-06"),
        (FAMILIES["linear"], "no RoPE scaling"),
        (FAMILIES["llama3"], "no RoPE scaling"),
        (FAMILIES["mistral"], "no sliding window"),
    ],
)
def test_constants_that_stock_lacks_are_carried_and_named(tmp_path, out, name, spec, constant):
    source = open_checkpoint(write_hf(tmp_path / "source", spec))
    assert constant in export(source, name, out, 2).notes[0]
    assert open_checkpoint(out).architecture == source.architecture


@pytest.mark.parametrize("name", ["f32.v1.bin", "q8_0.bin"])
def test_another_theta_changes_only_spare_header_bytes(tmp_path, name):
    contents = []
    for theta in (1e4, 1e6):
        source = open_checkpoint(write_hf(tmp_path / str(theta), Spec(rope_theta=theta)))
        export(source, name, tmp_path / "out", 2)
        contents.append((tmp_path / "out").read_bytes())
    stock, ours = contents
    assert stock != ours
    assert (stock[:41], stock[256:]) == (ours[:41], ours[256:])


@pytest.mark.parametrize("name", BIN_VERSIONS)
def test_no_cut_of_the_trailer_goes_unnoticed(tmp_path, out, name):
    export(open_checkpoint(write_hf(tmp_path / "source", FAMILIES["llama3"])), name, out, 2)
    content = out.read_bytes()
    for cut in range(1, 80):
        out.write_bytes(content[:-cut])
        with pytest.raises(LlamakeError, match="damaged"):
            open_checkpoint(out)


def test_theta_is_read_from_the_tables_of_a_patched_exporter(tmp_path, out):
    source = open_checkpoint(write_hf(tmp_path / "source", FAMILIES["codellama"]))
    export(source, "f32.bin", out, 2)
    out.write_bytes(out.read_bytes().rpartition(b"llamake1")[0])
    patched = open_checkpoint(out)
    assert patched.architecture.rope_theta == 1e6
    assert "tables" in patched.inferred["rope_theta"]


def test_a_padded_embedding_keeps_its_tokenizer(tmp_path, out):
    source = open_checkpoint(write_hf(tmp_path / "source", tokens=700))
    assert "768 tokens, not 700" in export(source, "q8_0.bin", out, 2).notes[0]
    write_tokenizer_bin(source.vocabulary, tmp_path / "tokenizer.bin")
    assert open_checkpoint(out).vocabulary.pieces == source.vocabulary.pieces


@pytest.mark.parametrize(
    ("spec", "feature"),
    [(FAMILIES["qwen2"], "biases"), (FAMILIES["qwen3"], "norms"), (Spec(head_size=8), "head size")],
)
def test_models_that_the_layout_cannot_hold_are_refused(tmp_path, spec, feature):
    with pytest.raises(LlamakeError, match=f"{feature}.*GGUF"):
        check_exportable(open_checkpoint(write_hf(tmp_path, spec)), "f32.bin")


def test_the_context_is_one_that_stock_run_can_allocate(tmp_path):
    meta = write_meta(tmp_path / "meta", FAMILIES["codellama"])
    assert bin_architecture(open_checkpoint(meta)).context_length == 2048
    chosen = open_checkpoint(meta, Overrides(context_length=16384))
    assert bin_architecture(chosen).context_length == 16384
    small = open_checkpoint(write_hf(tmp_path / "hf", Spec(context_length=16384)))
    assert bin_architecture(small).context_length == 16384
    as_7b = replace(small.architecture, n_layers=32, n_kv_heads=32, head_size=128)
    assert bin_architecture(replace(small, architecture=as_7b)).context_length == 2048


def test_a_window_as_long_as_the_context_needs_no_extension(tmp_path, out):
    mistral = open_checkpoint(write_hf(tmp_path / "mistral", Spec("mistral", sliding_window=256)))
    llama = open_checkpoint(write_hf(tmp_path / "llama", Spec()))
    assert export(mistral, "f32.bin", out, 1) == export(llama, "f32.bin", out, 1)
