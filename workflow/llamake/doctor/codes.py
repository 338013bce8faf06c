"""The error codes of CANN and CUDA: what each means, and what to do about it."""

from typing import NamedTuple


class Code(NamedTuple):
    name: str
    meaning: str
    remedy: str
    phrase: str = ""  # how the CUDA runtime API words it


USE_THE_CPU = (
    "Run on the CPU: `llamake run`, or llama.cpp built without this back end, takes the same file."
)
SMALLER = "Stop other programs on the device, shorten the context, or use a smaller precision."
CHECK_ASCEND = "Check that `npu-smi info` lists the device, and that driver and toolkit match."
CHECK_NVIDIA = "Check that `nvidia-smi` lists the device, and that a container has it passed in."
CALLERS_FAULT = "The fault is in the calling program: update it, or report this to its authors."
NO_ADVICE = "Look the code up in the maker's reference."

CANN = {
    100000: Code("ACL_ERROR_INVALID_PARAM", "an argument is invalid", CALLERS_FAULT),
    100002: Code("ACL_ERROR_REPEAT_INITIALIZE", "aclInit was called twice", CALLERS_FAULT),
    107000: Code("ACL_ERROR_RT_PARAM_INVALID", "an argument is invalid", CALLERS_FAULT),
    107001: Code(
        "ACL_ERROR_RT_INVALID_DEVICEID",
        "no device has that number",
        f"Check ASCEND_RT_VISIBLE_DEVICES. {CHECK_ASCEND}",
    ),
    107002: Code(
        "ACL_ERROR_RT_CONTEXT_NULL",
        "the thread has no context, as no device was set",
        f"aclrtSetDevice must come first. {CALLERS_FAULT}",
    ),
    207000: Code(
        "ACL_ERROR_RT_FEATURE_NOT_SUPPORT",
        "this chip, in this form, does not offer the feature",
        f"Use a version of the program that does without it. {USE_THE_CPU}",
    ),
    207001: Code("ACL_ERROR_RT_MEMORY_ALLOCATION", "the device is out of memory", SMALLER),
    207004: Code("ACL_ERROR_RT_NO_DEVICE", "the driver finds no device", CHECK_ASCEND),
    207006: Code(
        "ACL_ERROR_RT_NO_PERMISSION",
        "this user may not use the device",
        "Join the group that owns /dev/davinci*.",
    ),
    507033: Code(
        "ACL_ERROR_RT_DEV_SETUP_ERROR",
        "the device could not be opened",
        f"Another program may hold it or its memory. {CHECK_ASCEND}",
    ),
    507899: Code("ACL_ERROR_RT_DRV_INTERNAL_ERROR", "the driver failed", CHECK_ASCEND),
}

CUDA = {
    1: Code(
        "CUDA_ERROR_INVALID_VALUE", "an argument is invalid", CALLERS_FAULT, "invalid argument"
    ),
    2: Code("CUDA_ERROR_OUT_OF_MEMORY", "the device is out of memory", SMALLER, "out of memory"),
    3: Code(
        "CUDA_ERROR_NOT_INITIALIZED",
        "the driver was not started in this process",
        f"A process that forks after using CUDA cannot use it in the child. {CHECK_NVIDIA}",
        "initialization error",
    ),
    34: Code(
        "CUDA_ERROR_STUB_LIBRARY",
        "the libcuda that was loaded is the toolkit's stub, which is only for linking",
        "Take the stubs folder out of LD_LIBRARY_PATH, and install NVIDIA's driver.",
        "driver is a stub library",
    ),
    35: Code(
        "cudaErrorInsufficientDriver",
        "the driver is missing, or older than the CUDA that the program was built with",
        "Update the driver, or use a build for an older CUDA.",
        "driver version is insufficient",
    ),
    46: Code(
        "CUDA_ERROR_DEVICE_UNAVAILABLE",
        "another program holds the device exclusively",
        "Stop that program, or choose another device with CUDA_VISIBLE_DEVICES.",
        "busy or unavailable",
    ),
    100: Code(
        "CUDA_ERROR_NO_DEVICE",
        "the driver finds no device",
        f"Check CUDA_VISIBLE_DEVICES. {CHECK_NVIDIA}",
        "no CUDA-capable device",
    ),
    101: Code(
        "CUDA_ERROR_INVALID_DEVICE",
        "no device has that number",
        "Check the number against CUDA_VISIBLE_DEVICES, which renumbers devices from 0.",
        "invalid device ordinal",
    ),
    201: Code(
        "CUDA_ERROR_INVALID_CONTEXT",
        "the thread has no context, as no device was set",
        CALLERS_FAULT,
        "invalid device context",
    ),
    209: Code(
        "CUDA_ERROR_NO_BINARY_FOR_GPU",
        "the program holds no code for this card",
        "Build it for the card's compute capability (CMAKE_CUDA_ARCHITECTURES).",
        "no kernel image is available",
    ),
    700: Code(
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "a kernel read or wrote outside its memory, and all later calls fail",
        f"CUDA_LAUNCH_BLOCKING=1 shows which kernel. {CALLERS_FAULT}",
        "illegal memory access",
    ),
    801: Code(
        "CUDA_ERROR_NOT_SUPPORTED",
        "this device or driver does not offer the feature",
        f"For llama.cpp's memory pool, build with -DGGML_CUDA_NO_VMM=ON. {USE_THE_CPU}",
        "operation not supported",
    ),
    803: Code(
        "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        "libcuda and the kernel's driver are of different versions",
        "Reboot if the driver was just updated; in a container, remove its own libcuda.",
        "unsupported display driver",
    ),
    804: Code(
        "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
        "the forward-compatibility libcuda does not support this card",
        "Take the compat folder out of LD_LIBRARY_PATH, and update the driver.",
        "forward compatibility was attempted",
    ),
}

CODES = {"CANN": CANN, "CUDA": CUDA}
NULL_CONTEXT = {"CANN": 107002, "CUDA": 201}
NOT_SUPPORTED = {"CANN": 207000, "CUDA": 801}
NO_DEVICE = {"CANN": 207004, "CUDA": 100}


def look_up(runtime: str, number: int) -> Code:
    return CODES[runtime].get(number) or Code("unknown", "llamake does not know it", NO_ADVICE)
