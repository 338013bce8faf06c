"""Lists what a torch.save file holds, without reading its tensors or running its code.

Run as a program, so that torch's memory is returned before an export starts, and a hostile file
can exhaust or crash only this process.
"""

import contextlib
import gc
import json
import os
import re
import resource
import sys
import warnings
from typing import Any

SPARE_MEMORY = 1 << 30  # a real index takes a few megabytes


def index_file(path: str) -> dict[str, Any]:
    """JSON-ready: `tensors` and `model_args`, or `error`."""
    import torch

    try:
        # A file object, since torch picks the loader for a path by its extension.
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # noqa: PTH123
            content = torch.load(file, map_location="meta", weights_only=True)
        model_args = content.get("model_args")
        weights = content["model"] if isinstance(content.get("model"), dict) else content
        tensors = {str(name): _describe(name, tensor) for name, tensor in weights.items()}
        if isinstance(model_args, dict):
            model_args = {str(key): _scalar(value) for key, value in model_args.items()}
        return {"tensors": tensors, "model_args": model_args if type(model_args) is dict else None}
    except Exception as error:  # a damaged pickle can raise anything
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            return {"error": f"loading it would run code ({code[1]}), so it was not loaded"}
        reason = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
        return {"error": f"it is not a plain dictionary of tensors ({reason[:200] or repr(error)})"}


def _scalar(value: object) -> object:
    return value if isinstance(value, int | float | str | None) else type(value).__name__


def _describe(name: object, tensor: Any) -> dict[str, Any]:
    if not hasattr(tensor, "untyped_storage"):
        raise TypeError(f"{name} is a {type(tensor).__name__}")
    storage = tensor.untyped_storage()
    if tensor.is_neg() or storage._checkpoint_offset is None:
        raise TypeError(f"the values of {name} are not stored in it")
    return {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "strides": None if tensor.is_contiguous() else list(tensor.stride()),
        "storage": [storage._checkpoint_offset, storage.nbytes()],
        "offset": tensor.storage_offset() * tensor.element_size(),
    }


def _limit_memory() -> None:
    with contextlib.suppress(OSError, ValueError):  # no /proc, or a lower limit is already set
        with open("/proc/self/statm") as statm:  # noqa: PTH123
            limit = int(statm.read().split()[0]) * resource.getpagesize() + SPARE_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def main() -> None:
    # These two save an eighth of the import's time.
    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import torch  # noqa: F401 (its own size must not count against the limit)

    _limit_memory()
    print(json.dumps([index_file(path) for path in sys.argv[1:]]), flush=True)
    os._exit(0)  # unloading torch takes a third as long as loading it


if __name__ == "__main__":
    main()
