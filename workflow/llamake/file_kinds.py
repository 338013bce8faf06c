"""Tells files apart by their first bytes, and explains the usual failed downloads."""

from pathlib import Path

from llamake.errors import LlamakeError

_LFS_POINTER = b"version https://git-lfs"
_MARKUP = (b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<error", b"<!--")


def first_bytes(path: Path, count: int = 256) -> bytes:
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise LlamakeError(f"{path} is not a regular file. Name the file itself.")
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise LlamakeError(
            f"{path} cannot be read: {error.strerror}. Check the path, or download it again."
        ) from error


def refuse_placeholder(path: Path) -> bytes:
    """Raises if `path` is what a failed download leaves behind. Returns its first bytes."""
    start = first_bytes(path)
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        raise LlamakeError(f"{path} is empty. Download it again.")
    if text.startswith(_LFS_POINTER):
        raise LlamakeError(
            f"{path} is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull` in its repository."
        )
    if text.startswith(_MARKUP):
        raise LlamakeError(
            f"{path} is a web page, not the file that was to be downloaded. "
            "The link has probably expired: get a new one and download the file again."
        )
    return start
