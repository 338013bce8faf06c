import ctypes.util

import psutil
import pytest

from llamake.doctor.accelerators import probe

GRANULARITY = "aclrtMemGetAllocationGranularity"
EVERY_PRECISION = ["f32", "f16", "bf16", "q8_0", "q4_0"]


@pytest.fixture
def probe_with(stand_in):
    def run(runtime, time_limit=60, **settings):
        stand_in(**settings)
        return probe(runtime, time_limit)

    return run


@pytest.mark.parametrize(("runtime", "name"), [("CANN", "Ascend910B3"), ("CUDA", "[red]Card 1")])
def test_healthy_devices(probe_with, runtime, name):
    found = probe_with(runtime, DEVICES=2)
    assert found.failure is None
    _, device = found.devices
    assert (device.index, device.name, device.lacks) == (1, name, [])
    assert (device.free_memory, device.memory) == (6 * 10**9, 8 * 10**9)
    assert device.precisions == EVERY_PRECISION


def test_207000_is_a_missing_capability_and_the_310b_runs_on_the_cpu(probe_with):
    found = probe_with("CANN", CHIP="Ascend310B4", MODE=0, FAULT_CALL=GRANULARITY, FAULT=207000)
    (device,) = found.devices
    assert found.failure is None
    assert (device.is_host, device.precisions) == (True, [])
    assert "207000, ACL_ERROR_RT_FEATURE_NOT_SUPPORT" in device.lacks[0]
    assert "does not support Ascend310B4. Run on the CPU" in found.advice[0]


def test_the_310p_takes_only_floats(probe_with):
    found = probe_with("CANN", CHIP="Ascend310P3")
    assert found.devices[0].precisions == ["f32", "f16"]
    assert "For bf16, q8_0, q4_0, the CPU" in found.advice[0]


def test_other_missing_capabilities(probe_with, compile_runtimes):
    old = probe_with("CANN", LD_LIBRARY_PATH=compile_runtimes("-DOLD_RUNTIME"))
    for found in (old, probe_with("CUDA", NO_VMM=1)):
        assert found.failure is None
        assert found.devices[0].lacks[0].startswith("virtual memory management")


@pytest.mark.parametrize(
    ("runtime", "call", "code", "name", "message"),
    [
        ("CANN", "aclrtGetDeviceCount", 207004, "ACL_ERROR_RT_NO_DEVICE", None),
        ("CANN", "aclrtSetDevice", 207000, "ACL_ERROR_RT_FEATURE_NOT_SUPPORT", None),
        ("CANN", GRANULARITY, 207001, "ACL_ERROR_RT_MEMORY_ALLOCATION", "EL9999: the real reason"),
        ("CANN", "aclInit", 123456, "unknown", None),
        ("CUDA", "cuInit", 34, "CUDA_ERROR_STUB_LIBRARY", "in its own words"),
        ("CUDA", "cuDevicePrimaryCtxRetain", 2, "CUDA_ERROR_OUT_OF_MEMORY", "in its own words"),
    ],
)
def test_the_first_failing_call_is_reported_and_no_null_context(
    probe_with, runtime, call, code, name, message
):
    failure = probe_with(runtime, FAULT_CALL=call, FAULT=code).failure
    assert (failure.call, failure.code, failure.code_name, failure.message) == (
        call,
        code,
        name,
        message,
    )


@pytest.mark.parametrize("runtime", ["CANN", "CUDA"])
def test_no_device(probe_with, runtime):
    found = probe_with(runtime, DEVICES=0)
    assert (found.installed, found.devices) == (True, [])
    assert found.failure.cause == "the driver finds no device"


@pytest.mark.parametrize(
    ("runtime", "call"), [("CANN", "aclrtGetMemInfo"), ("CUDA", "cuMemGetInfo_v2")]
)
def test_null_strings(probe_with, runtime, call):
    found = probe_with(runtime, NULL_STRINGS=1, FAULT_CALL=call, FAULT=2)
    assert found.devices[0].name is None
    assert (found.failure.call, found.failure.code, found.failure.message) == (call, 2, None)


@pytest.mark.parametrize(("runtime", "call"), [("CANN", GRANULARITY), ("CUDA", "cuCtxSetCurrent")])
def test_an_abort_is_a_finding_that_keeps_what_came_before(probe_with, runtime, call):
    found = probe_with(runtime, FAULT_CALL=call, FAULT="abort")
    assert (found.failure.call, found.failure.signal) == (call, "SIGABRT")
    assert found.failure.message == f"noise from {call}"
    assert found.devices[0].name


def test_an_abort_while_asking_for_the_text_does_not_hide_the_code(probe_with):
    failure = probe_with("CANN", FAULT_CALL=GRANULARITY, FAULT=207001, ABORT_ON_TEXT=1).failure
    assert (failure.call, failure.code) == (GRANULARITY, 207001)


def test_a_runtime_that_exits_quietly_is_not_healthy(probe_with):
    failure = probe_with("CANN", FAULT_CALL="aclInit", FAULT="exit").failure
    assert (failure.call, failure.cause) == ("aclInit", "the process exited with status 0")


def test_a_hang_is_a_finding_and_leaves_no_process(probe_with):
    before = psutil.Process().children()
    failure = probe_with("CANN", time_limit=4, FAULT_CALL="aclrtSetDevice", FAULT="hang").failure
    assert (failure.call, failure.cause) == ("aclrtSetDevice", "it hung: no answer in 4 s")
    assert psutil.Process().children() == before


def test_a_library_that_lacks_its_driver_is_not_taken_for_absent(probe_with, compile_runtimes):
    driver = compile_runtimes("-Wl,-soname,libascend_hal.so") / "libascendcl.so"
    folder = compile_runtimes("-Wl,--no-as-needed", driver)
    found = probe_with("CANN", LD_LIBRARY_PATH=folder)
    assert found.failure.cause.startswith("libascend_hal.so: cannot open")
    assert "set_env.sh" in found.failure.remedy


@pytest.mark.skipif(bool(ctypes.util.find_library("ascendcl")), reason="CANN is installed")
def test_an_absent_runtime_is_no_failure(probe_with, tmp_path):
    found = probe_with("CANN", LD_LIBRARY_PATH=tmp_path, ASCEND_HOME_PATH=tmp_path)
    assert (found.installed, found.failure, found.advice) == (False, None, [])
