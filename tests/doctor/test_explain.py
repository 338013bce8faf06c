import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from llamake.cli.main import main
from llamake.doctor.logs import explain_log

# The runtime's messages, in the order in which llama.cpp prints them on an Ascend 310B.
NULL_CONTEXT = """\
CANN error: EE1001: [PID: 507033] The argument is invalid.Reason: rtGetDevMsg execute failed, reason=[context pointer null]
        Solution: 1.Check the input parameter range of the function.
        ctx is NULL![FUNC:GetDevErrMsg][FILE:api_impl.cc][LINE:4541]
"""  # noqa: E501
GRANULARITY = (
    "  [Call][Rts]Get Allocation Granularity failed, runtime result = 207000[FUNC:Report]\n"
)


def explain(*arguments, **options):
    return CliRunner().invoke(main, ["doctor", "--explain", *map(str, arguments)], **options)


@pytest.mark.parametrize(
    "log",
    [
        NULL_CONTEXT + GRANULARITY,
        GRANULARITY + NULL_CONTEXT,
        (NULL_CONTEXT + GRANULARITY).replace("\n", " "),
        (NULL_CONTEXT + GRANULARITY)
        .replace("\n", "\r\n")
        .replace("CANN error", "\x1b[31mCANN error"),
        (NULL_CONTEXT + GRANULARITY).replace("= 207000", "=\n207000"),
        ("loading " * 1000 + NULL_CONTEXT + GRANULARITY).replace("\n", "\\n"),
        "CANN error: EE1001 ... context pointer null\n" + GRANULARITY,
    ],
)
def test_207000_is_the_cause_and_the_null_context_a_side_effect(log):
    found = explain_log(log)
    assert (found.known, found.code, found.code_name) == (
        True,
        207000,
        "ACL_ERROR_RT_FEATURE_NOT_SUPPORT",
    )
    assert "side effect" in found.side_effect
    assert "310B" in found.remedy
    assert "Run on the CPU" in found.remedy
    assert "207000" in found.line


@pytest.mark.parametrize(
    ("log", "code"),
    [
        ("aclrtSetDevice(deviceId) failed: 507033\n" + NULL_CONTEXT, 507033),
        ("get memory information failed, runtime result = 107002\n" + NULL_CONTEXT, 107002),
        ("NPU function error: aclrtMalloc, error code is 207001\nruntime result = 107000", 207001),
        ("ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected", 100),
        ("CUDA error: out of memory\nCUDA error: invalid device context", 2),
        ("cudaMalloc failed: out of memory", 2),
        ("CUDA error: no kernel image is available for execution on the device", 209),
        ("failed call to cuInit: CUDA_ERROR_STUB_LIBRARY", 34),
        ("cuInit returned 803", 803),
    ],
)
def test_other_causes(log, code):
    found = explain_log(log)
    assert (found.known, found.code) == (True, code)
    assert "310B" not in found.remedy


@pytest.mark.parametrize(
    "log",
    [
        "",
        "Segmentation fault (core dumped)",
        "java.lang.OutOfMemoryError: out of memory, error code 207001",
        "ggml_cuda_init: found 1 CUDA devices\nKilled: out of memory",
        "CANN0 model buffer size = 207000 MiB",
        "make: *** [ggml-cuda.o] Error 2",
        NULL_CONTEXT,
        "aclnnMatmul failed, error code is 561103\nruntime result = 207001",
        "CUDA error: the launch timed out and was terminated\nCUDA error: out of memory",
    ],
)
def test_an_unknown_log_is_said_to_be_unknown(log):
    found = explain_log(log)
    assert not found.known
    assert "does not know" in found.cause


@given(st.lists(st.text(st.characters(exclude_categories=["Nd"])), min_size=2, max_size=2))
def test_other_output_around_the_error_changes_nothing(noise):
    assert explain_log(f"{noise[0]}\n{NULL_CONTEXT}{GRANULARITY}{noise[1]}").code == 207000


def test_the_command_reads_a_file_or_a_paste(tmp_path):
    (tmp_path / "log").write_bytes(b"\xff[bold]\n" + (NULL_CONTEXT + GRANULARITY).encode())
    result = explain(tmp_path / "log")
    assert result.exit_code == 0
    assert "ACL_ERROR_RT_FEATURE_NOT_SUPPORT" in result.stdout
    assert "[Call][Rts]Get" in result.stdout
    assert json.loads(explain("-", "--json", input=GRANULARITY).stdout)["code"] == 207000
    assert "No such file" in explain(tmp_path / "absent").stderr
