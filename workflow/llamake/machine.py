"""What this process may use of the machine, and the advice when that is too little."""

import errno
import math
import mmap
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from llamake.errors import LlamakeError
from llamake.progress import format_size

CGROUP_ROOT = Path("/sys/fs/cgroup")
DISK_REMEDY = (
    "Free some space (`llamake cache gc --max-size 0` drops what no project links to), "
    "list fewer exports, or point LLAMAKE_CACHE at a larger disk."
)
COMPILER_REMEDY = (
    "Install gcc or clang (Debian: `apt install gcc`; macOS: `xcode-select --install`), or set CC."
)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's control group and its ancestors, whose limits all apply."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / level for level in (group, *group.parents))


def _cgroup_numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in the named files. "max" and -1, which mean no limit, are left out."""
    files = [folder / name for name in names if os.access(folder / name, os.R_OK)]
    return [int(word) for file in files for word in file.read_text().split() if word.isdigit()]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroup_folders("cpu"):
        match _cgroup_numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def cpuinfo(*keys: str) -> str:
    """The first processor's value under one of these keys, or "" where Linux does not say."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for key, _, value in (line.partition(":") for line in lines):
            if key.strip() in keys:
                return value.strip()
    return ""


def available_memory() -> int:
    import psutil

    limits = [int(psutil.virtual_memory().available)]
    for folder in _cgroup_folders("memory"):
        limits += _cgroup_numbers(folder, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def prefer_huge_pages(memory: mmap.mmap) -> None:
    with suppress(AttributeError, OSError):  # only Linux, and not every build of it
        memory.madvise(mmap.MADV_HUGEPAGE)


def free_disk(path: Path) -> int:
    """Free bytes on the disk where `path` is, or would be made."""
    path = path.absolute()
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def require_disk(path: Path, needed_bytes: int, what: str) -> None:
    free = free_disk(path)
    if needed_bytes > free:
        raise LlamakeError(
            f"Not enough disk space for {what}: {format_size(needed_bytes)} needed, "
            f"{format_size(free)} free at {path}. {DISK_REMEDY}"
        )


def find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CC", ""))
    candidates = [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]
    for name, *arguments in candidates:
        if program := shutil.which(name):
            return [program, *arguments]
    tried = ", ".join(candidate[0] for candidate in candidates)
    raise LlamakeError(f"No C compiler was found (looked for {tried}). {COMPILER_REMEDY}")


def explain_os_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    remedy = f" {DISK_REMEDY}" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return f"{where}{error.strerror or error}.{remedy}"
