"""The child process that calls an accelerator's runtime: `python -m ... RUNTIME EVENTS_FILE`.

It appends a line of JSON before each call and after each fact, so the file tells how far it came
even when the runtime aborts or hangs.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from cffi import FFI

from llamake.doctor.codes import NOT_SUPPORTED

DECLARATIONS = """
typedef struct { int handle_type, allocation_type, attribute; uint32_t device; int location_type;
                 uint64_t reserved; } aclrtPhysicalMemProp;
int aclInit(const char *);
int aclFinalize(void);
int aclrtGetDeviceCount(uint32_t *);
int aclrtSetDevice(int32_t);
int aclrtResetDevice(int32_t);
const char *aclrtGetSocName(void);
const char *aclGetRecentErrMsg(void);
int aclrtGetRunMode(int *);
int aclrtGetMemInfo(int, size_t *, size_t *);
int aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp *, int, size_t *);

int cuInit(unsigned);
int cuDeviceGetCount(int *);
int cuDeviceGet(int *, int);
int cuDeviceGetName(char *, int, int);
int cuDevicePrimaryCtxRetain(void **, int);
int cuCtxSetCurrent(void *);
int cuMemGetInfo_v2(size_t *, size_t *);
int cuDeviceGetAttribute(int *, int, int);
int cuGetErrorString(int, const char **);
"""
ACL_HBM_MEM, ACL_HBM_MEM_HUGE, ACL_ON_DEVICE, ACL_RECOMMENDED = 1, 4, 1, 1
CU_VIRTUAL_MEMORY = 102
VIRTUAL_MEMORY = "virtual memory management"

ffi = FFI()


class CallFailed(Exception):
    pass


class Runtime:
    def __init__(self, name: str, events: Path) -> None:
        self.name, self.events = name, events
        self.library: Any = None
        self.has_context = False

    def tell(self, **event: Any) -> None:
        with self.events.open("a") as file:
            print(json.dumps(event), file=file)

    def load(self, candidates: list[str]) -> bool:
        self.tell(call=f"loading {candidates[0]}")
        for candidate in candidates:
            try:
                self.library = ffi.dlopen(candidate)
                return True
            except OSError as error:
                reason = str(error).split("': ", 1)[-1].split(".  Additionally")[0]
                if not reason.startswith((f"{candidate}: cannot open", f"dlopen({candidate}")):
                    self.tell(unloadable=reason)
                    return False
        self.tell(absent=True)
        return False

    def call(self, function: str, *arguments: Any) -> Any:
        self.tell(call=function)
        if not hasattr(self.library, function):
            self.tell(unloadable=f"the library has no {function}")
            raise CallFailed
        return getattr(self.library, function)(*arguments)

    def require(self, function: str, *arguments: Any) -> None:
        self._check(self.call(function, *arguments))

    def offers(self, feature: str, function: str, *arguments: Any) -> bool:
        """Calls a function that a sound device may lack."""
        if not hasattr(self.library, function):
            self.tell(lacks=feature, function=function, code=None)
            return False
        code = self.call(function, *arguments)
        if code == NOT_SUPPORTED[self.name]:
            self.tell(lacks=feature, function=function, code=code)
            return False
        self._check(code)
        return True

    def _check(self, code: int) -> None:
        if code:
            self.tell(failed=code)  # before asking for the text, which can itself crash
            self.tell(message=self._error_text(code))
            raise CallFailed

    def _error_text(self, code: int) -> str | None:
        if self.name == "CUDA":
            text = ffi.new("const char **")
            self.library.cuGetErrorString(code, text)
            return _text(text[0])
        # Without a device, this would complain of a null context and bury the real error.
        return _text(self.library.aclGetRecentErrMsg()) if self.has_context else None


def _text(pointer: Any) -> str | None:
    return None if pointer == ffi.NULL else bytes(ffi.string(pointer)).decode(errors="replace")


def _tell_memory(runtime: Runtime, function: str, *arguments: int) -> None:
    free, total = ffi.new("size_t *"), ffi.new("size_t *")
    if runtime.offers("memory figures", function, *arguments, free, total):
        runtime.tell(facts={"free_memory": free[0], "memory": total[0]})


def probe_cann(acl: Runtime) -> None:
    toolkit = os.environ.get("ASCEND_HOME_PATH", "/usr/local/Ascend/ascend-toolkit/latest")
    if not acl.load(["libascendcl.so", f"{toolkit}/lib64/libascendcl.so"]):
        return
    count, mode, granularity = ffi.new("uint32_t *"), ffi.new("int *"), ffi.new("size_t *")
    acl.require("aclInit", ffi.NULL)
    acl.require("aclrtGetDeviceCount", count)
    for index in range(count[0]):
        acl.require("aclrtSetDevice", index)
        acl.has_context = True
        acl.tell(device=index, name=_text(acl.call("aclrtGetSocName")))
        if acl.offers("run mode", "aclrtGetRunMode", mode):
            acl.tell(facts={"is_host": mode[0] == 0})
        _tell_memory(acl, "aclrtGetMemInfo", ACL_HBM_MEM)
        pinned = ffi.new(
            "aclrtPhysicalMemProp *", [0, 0, ACL_HBM_MEM_HUGE, index, ACL_ON_DEVICE, 0]
        )
        function = "aclrtMemGetAllocationGranularity"
        acl.offers(VIRTUAL_MEMORY, function, pinned, ACL_RECOMMENDED, granularity)
        acl.require("aclrtResetDevice", index)
        acl.has_context = False
    acl.require("aclFinalize")


def probe_cuda(cuda: Runtime) -> None:
    if not cuda.load(["libcuda.so.1"]):
        return
    count, device, supported = ffi.new("int *"), ffi.new("int *"), ffi.new("int *")
    context, name = ffi.new("void **"), ffi.new("char[256]")
    cuda.require("cuInit", 0)
    cuda.require("cuDeviceGetCount", count)
    for index in range(count[0]):
        cuda.require("cuDeviceGet", device, index)
        cuda.require("cuDeviceGetName", name, len(name), device[0])
        cuda.tell(device=index, name=_text(name) or None)
        cuda.require("cuDevicePrimaryCtxRetain", context, device[0])
        cuda.require("cuCtxSetCurrent", context[0])
        _tell_memory(cuda, "cuMemGetInfo_v2")
        function = "cuDeviceGetAttribute"
        answered = cuda.offers(VIRTUAL_MEMORY, function, supported, CU_VIRTUAL_MEMORY, device[0])
        if answered and not supported[0]:
            cuda.tell(lacks=VIRTUAL_MEMORY, function=function, code=None)


def main(name: str, events: str) -> None:
    ffi.cdef(DECLARATIONS)
    runtime = Runtime(name, Path(events))
    with suppress(CallFailed):
        {"CANN": probe_cann, "CUDA": probe_cuda}[name](runtime)
    runtime.tell(finished=True)
    os._exit(0)  # a runtime's exit handlers are slow, and are not what is being probed


if __name__ == "__main__":
    main(*sys.argv[1:])
