"""The C converter against the gguf package, torch and numpy, under several compilers."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from llamake import native
from llamake.export.convert import CONVERT, Encoding
from llamake.machine import find_compiler

GGUF_TYPES = ["f32", "f16", "bf16", "q8_0", "q4_0"]
ENCODINGS = [
    *map(Encoding, GGUF_TYPES),
    *(Encoding(half, group) for half in ("group_values", "group_scales") for group in (1, 4, 64)),
]

# Reads float32 values, and writes them in every encoding, from and to odd addresses.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include "convert.h"
int main(int argc, char **argv) {
    size_t count = strtoul(argv[1], NULL, 10);
    char *source = malloc(4 * count + 1);
    if (fread(source + 1, 4, count, stdin) != count) return 1;
    for (int i = 2; i < argc; i += 3) {
        size_t size = strtoul(argv[i + 2], NULL, 10);
        char *target = malloc(size + 1);
        if (convert_values(source + 1, CONVERT_F32, target + 1, atoi(argv[i]), count,
                           atoi(argv[i + 1]))) return 1;
        fwrite(target + 1, 1, size, stdout);
        free(target);
    }
    free(source);
}
"""


def convert(values, encoding, source="f32"):
    """The bytes, or the name of the status that refused them."""
    ffi, lib = native.load(CONVERT)
    out = np.empty(encoding.size(values.size), np.uint8)
    types = [getattr(lib, f"CONVERT_{name.upper()}") for name in (source, encoding.dtype)]
    status = lib.convert_values(
        ffi.from_buffer(values),
        types[0],
        ffi.from_buffer(out),
        types[1],
        values.size,
        encoding.block,
    )
    return ffi.string(ffi.cast("enum convert_status", status)) if status else out.tobytes()


def expected_bytes(values, encoding):
    if encoding.dtype in GGUF_TYPES:
        with np.errstate(all="ignore"):
            return gguf.quantize(
                values, gguf.GGMLQuantizationType[encoding.dtype.upper()]
            ).tobytes()
    groups = torch.from_numpy(values).reshape(-1, encoding.group_size)
    scales = groups.abs().amax(1, keepdim=True) / 127
    levels = (groups / scales).round().nan_to_num(0, 0, 0).to(torch.int32).to(torch.int8)
    return (scales if encoding.dtype == "group_scales" else levels).numpy().tobytes()


@pytest.fixture(scope="module")
def awkward():
    """Blocks of every magnitude, of ties, and of values next to the rounding boundaries."""
    rng = np.random.default_rng(0)
    magnitudes = 10.0 ** rng.uniform(-46, 4, (4000, 1))
    halves = rng.integers(-254, 255, (500, 64)) / 2
    halves[:, ::32] = 127
    beside = [np.nextafter(halves.astype(np.float32), np.float32(to)) for to in (0, 200, -200)]
    for block in beside:
        block[:, ::32] = 127
    rows = [
        rng.standard_normal((4000, 64)) * magnitudes,
        rng.integers(-2, 3, (501, 64)),  # the extreme comes with both signs, in either order
        rng.integers(-16, 17, (500, 64)) / 2,
        np.zeros((1, 64)),
        -np.zeros((1, 64)),
        halves,
        *beside,
    ]
    return np.concatenate(rows).astype(np.float32).ravel()


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_awkward_values(awkward, encoding):
    assert convert(awkward, encoding) == expected_bytes(awkward, encoding)


@given(
    arrays(np.float32, st.sampled_from([64, 1088]), elements=st.floats(-65504, 65504, width=32)),
    st.sampled_from(ENCODINGS),
)
def test_arbitrary_values(values, encoding):
    assert convert(values, encoding) == expected_bytes(values, encoding)


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_every_16_bit_value_and_every_midpoint(name, dtype):
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    finite = bits[bits.view(dtype).isfinite()]
    values = finite.view(dtype).float().numpy()
    assert convert(finite.numpy(), Encoding("f32"), name) == values.tobytes()
    ordered = np.sort(values).astype(np.float64)
    middles = ((ordered[1:] + ordered[:-1]) / 2).astype(np.float32)
    for probe in (values, middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)):
        expected = torch.from_numpy(probe).to(dtype).view(torch.int16).numpy().tobytes()
        assert convert(probe, Encoding(name)) == expected
    for pattern in bits[~bits.view(dtype).isfinite()]:
        assert convert(pattern.reshape(1).numpy(), Encoding("f32"), name) == "CONVERT_NOT_FINITE"


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("position", [0, 1023, 1087])
def test_nan_and_inf_are_found_anywhere(encoding, bad, position):
    values = np.ones(1088, np.float32)
    values[position] = bad
    assert convert(values, encoding) == "CONVERT_NOT_FINITE"


@pytest.mark.parametrize(
    ("dtype", "limit"),
    [("f16", 65520), ("q8_0", 65520 * 127), ("q4_0", 65520 * 8), ("bf16", 2.0**128 - 2.0**119)],
)
def test_the_first_value_that_would_overflow_is_refused(dtype, limit):
    values = np.full(32, -limit, np.float32)
    assert convert(values, Encoding(dtype)) == "CONVERT_TOO_LARGE"
    below = np.nextafter(values, 0)
    assert convert(below, Encoding(dtype)) == expected_bytes(below, Encoding(dtype))


def test_a_partial_block_is_refused():
    assert convert(np.ones(40, np.float32), Encoding("q8_0")) == "CONVERT_BAD_ARGUMENT"


@pytest.mark.parametrize("build", ["sanitized", "baseline", "native", "aarch64"])
def test_every_build_gives_the_same_bytes(tmp_path, program, awkward, build):
    compiler, runner = find_compiler(), []
    flags = {
        "sanitized": ["-O1", "-fsanitize=address,undefined,float-cast-overflow"],
        "baseline": ["-DCONVERT_BASELINE_ONLY"],
        "native": ["-DCONVERT_BASELINE_ONLY", "-march=native"],
        "aarch64": ["-static"],
    }[build]
    if build == "aarch64":
        if sys.platform != "linux":
            pytest.skip("qemu-user runs on Linux only")
        compiler, runner = [program("aarch64-linux-gnu-gcc")], [program("qemu-aarch64")]
    (tmp_path / "driver.c").write_text(DRIVER)
    flags = [*native.BASE_FLAGS, *CONVERT.flags, *flags, "-fno-sanitize-recover=all", "-Werror"]
    sources = [tmp_path / "driver.c", native.ENGINE_DIR / "convert.c", f"-I{native.ENGINE_DIR}"]
    subprocess.run([*compiler, *flags, *sources, "-lm", "-o", tmp_path / "driver"], check=True)

    lib = native.load(CONVERT)[1]
    arguments = [awkward.size]
    for each in ENCODINGS:
        kind = getattr(lib, f"CONVERT_{each.dtype.upper()}")
        arguments += [kind, each.block, each.size(awkward.size)]
    command = [*runner, tmp_path / "driver", *map(str, arguments)]
    done = subprocess.run(command, input=awkward.tobytes(), stdout=subprocess.PIPE, check=True)
    assert done.stdout == b"".join(expected_bytes(awkward, each) for each in ENCODINGS)
