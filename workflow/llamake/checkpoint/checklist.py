"""Meta's checklist.chk: the MD5 of each file of a download."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path

from llamake.checkpoint.files import CHECKLIST, TOKENIZER_CHECKLIST, checkpoint_files, meta_shards
from llamake.errors import LlamakeError
from llamake.file_kinds import first_bytes, refuse_placeholder

MAX_CHECKLIST_BYTES = 1 << 20
_MD5 = r"(?P<md5>[0-9a-fA-F]{32})"
_LINES = (rf"{_MD5}\s+\*?(?P<name>.+)", rf"MD5 ?\((?P<name>.+)\) ?= {_MD5}")  # GNU's and BSD's
_WAIVER = (
    "If the checklist itself is wrong, as some of Meta's have been, set `verify_checklist: false` "
    "in the config, or pass --no-verify-checklist to `llamake export`."
)


def read_checklist(folder: Path) -> dict[str, str]:
    """The MD5s of the files that llamake reads, under their names in `checkpoint_files`."""
    files = checkpoint_files(folder)
    listed: dict[str, str] = {}
    for name in (TOKENIZER_CHECKLIST, CHECKLIST):
        listed |= _parse(files[name]) if name in files else {}
    if missing := [name for name in meta_shards(listed) if name not in files]:
        raise LlamakeError(f"{folder} lacks the shard {missing[0]}. Download it. {_WAIVER}")
    is_checklist = (CHECKLIST, TOKENIZER_CHECKLIST).__contains__
    return {name: md5 for name, md5 in listed.items() if name in files and not is_checklist(name)}


def verify_file(path: Path, md5: str, advance: Callable[[int], None] | None = None) -> None:
    """`advance` hears of each block read, and may raise to give up."""
    digest = hashlib.md5(usedforsecurity=False)
    refuse_placeholder(path)
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
            if advance:
                advance(len(block))
    if digest.hexdigest() != md5:
        raise LlamakeError(
            f"{path} has the MD5 {digest.hexdigest()}, but its checklist says {md5}. The file is "
            f"damaged or was edited: download it again. {_WAIVER}"
        )


def _parse(path: Path) -> dict[str, str]:
    refuse_placeholder(path)
    content = first_bytes(path, MAX_CHECKLIST_BYTES + 1)
    if len(content) > MAX_CHECKLIST_BYTES:
        raise LlamakeError(f"{path} is over 1 MiB, too large for a checklist. Download it again.")
    lines = content.decode(json.detect_encoding(content), "replace").splitlines()
    listed: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        match = re.fullmatch(_LINES[0], line) or re.fullmatch(_LINES[1], line[:4096])
        if not match:
            raise LlamakeError(
                f"{path}, line {number}: {line[:80]!r} is not an MD5 and a file name. "
                f"Download the checklist again. {_WAIVER}"
            )
        name, md5 = match["name"].replace("\\", "/").rpartition("/")[2], match["md5"].lower()
        if listed.setdefault(name, md5) != md5:
            raise LlamakeError(f"{path}, line {number}: {name} has two MD5s. {_WAIVER}")
    return listed
