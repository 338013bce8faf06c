"""One export outside the workflow: a real file that is whole and checked, or not there at all."""

import fcntl
import glob
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from llamake.checkpoint.checklist import read_checklist, verify_file
from llamake.checkpoint.files import checkpoint_files, tokenizer_beside
from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.export.targets import BIN_VERSIONS
from llamake.export.writer import export, plan_export
from llamake.files import atomic_output, write_file
from llamake.machine import free_disk
from llamake.progress import format_size, progress
from llamake.store.code import code_digests
from llamake.store.records import Recipe
from llamake.store.store import Store
from llamake.tokenizer.gguf import write_tokenizer_gguf
from llamake.tokenizer.llama2c import fits_tokenizer_bin, write_tokenizer_bin
from llamake.tokenizer.reader import read_vocabulary


class OneExport:
    def __init__(
        self, source: Path, overrides: Overrides, name: str, out: Path, threads: int
    ) -> None:
        _refuse_destination(out, source, overrides)
        self.checkpoint = open_checkpoint(source, overrides)
        self.name = name
        self.out = out
        self.threads = threads
        self.plan = plan_export(self.checkpoint, name)
        inferred = self.checkpoint.inferred.items()
        self.notes = [*(f"Inferred {key} {how}." for key, how in inferred), *self.plan.notes]
        self.verdict: str | None = None

    def run(self, smoke_test: bool, verify_checklist: bool) -> int:
        """Returns the file's size."""
        checklist = read_checklist(self.checkpoint.path) if verify_checklist else {}
        if smoke_test:
            _ = self.checkpoint.vocabulary  # a .bin can do without one, but the test cannot
        with tempfile.TemporaryDirectory(prefix="llamake-") as scratch:
            tokenizers = self._build_tokenizers(Path(scratch))
            self._make_room()
            with _partial_file(self.out) as file:
                self._write(file, checklist)
                if smoke_test:
                    self._verify(file, tokenizers, Path(scratch) / "reference")
            self._place_tokenizers(tokenizers)
        return self.plan.size

    def _make_room(self) -> None:
        _remove_abandoned(self.out)
        if self.plan.size > (free := free_disk(self.out.parent)):
            raise LlamakeError(
                f"Not enough disk space for {self.out}: {format_size(self.plan.size)} needed, "
                f"{format_size(free)} free. Free some space, or write it to another disk."
            )
        self.out.parent.mkdir(parents=True, exist_ok=True)

    def _write(self, file: Path, checklist: dict[str, str]) -> None:
        with (
            _checking(self.checkpoint.path, checklist) as raise_if_mismatched,
            progress(self.out.name, self.plan.size) as report,
        ):

            def advance(count: int) -> None:
                raise_if_mismatched()
                report(count)

            export(self.checkpoint, self.name, file, self.threads, advance, self.plan)

    def _verify(self, file: Path, tokenizers: list[Path], reference: Path) -> None:
        from llamake.verify.reference import write_reference
        from llamake.verify.settings import SmokeSettings
        from llamake.verify.smoke import require_pass, smoke_test
        from llamake.verify.tokenizer import check_tokenizer

        settings = SmokeSettings.from_config({})
        for tokenizer in tokenizers:
            check_tokenizer(
                self.checkpoint, tokenizer, "bin" if tokenizer.suffix == ".bin" else "gguf"
            )
        write_reference(self.checkpoint, settings.prompts, reference, self.threads)
        report = smoke_test(self.checkpoint, self.name, file, reference, settings, self.threads)
        require_pass(report, str(self.out))
        self.verdict = (
            f"It passed the smoke test: mean KL {report['mean_kl']:.1e}, "
            f"top-1 agreement {report['top1']:.1%}."
        )

    def _build_tokenizers(self, scratch: Path) -> list[Path]:
        """What must lie beside a .bin, which holds no vocabulary itself."""
        if self.name not in BIN_VERSIONS:
            return []
        if self.checkpoint.tokenizer_path is None:
            self.notes.append("The checkpoint has no tokenizer. Run the file with -z TOKENIZER.")
            return []
        vocabulary = self.checkpoint.vocabulary
        if fits_tokenizer_bin(vocabulary):
            write_tokenizer_bin(vocabulary, scratch / "tokenizer.bin")
        if not fits_tokenizer_bin(vocabulary) or vocabulary.chat_template:
            write_tokenizer_gguf(vocabulary, scratch / "tokenizer.gguf")
        return sorted(scratch.iterdir())

    def _place_tokenizers(self, tokenizers: list[Path]) -> None:
        """Another model in the same folder may need the tokenizer that is there."""
        ours = {self.out.with_name(built.name): built.read_bytes() for built in tokenizers}
        foreign = [path for path, content in ours.items() if _holds_other(path, content)]
        in_use = tokenizer_beside(self.out, self.checkpoint.architecture.vocab_size)
        if ours and in_use and in_use not in ours and not self._has_our_pieces(in_use):
            foreign.append(in_use)  # ours would hide it, or be hidden by it
        if foreign:
            self.notes.append(
                f"{foreign[0]} is another tokenizer, and was left as it is. Run this model with "
                f"-z {self.checkpoint.tokenizer_path}, or export it to a folder of its own."
            )
            return
        for path, content in ours.items():
            if not path.exists():
                write_file(path, content)
                self.notes.append(f"Wrote {path} too.")

    def _has_our_pieces(self, tokenizer: Path) -> bool:
        with suppress(LlamakeError):
            return read_vocabulary(tokenizer).pieces == self.checkpoint.vocabulary.pieces
        return False


def _holds_other(path: Path, content: bytes) -> bool:
    if not path.is_file():
        return path.exists() or path.is_symlink()
    return path.stat().st_size != len(content) or path.read_bytes() != content


def _refuse_destination(out: Path, source: Path, overrides: Overrides) -> None:
    if not out.exists():
        return
    if not out.is_file():
        raise LlamakeError(f"{out} is not a regular file. Name the file to write.")
    named = [Path(path) for path in (overrides.tokenizer, overrides.chat) if path]
    if any(
        path.exists() and out.samefile(path)
        for path in [*checkpoint_files(source).values(), *named]
    ):
        raise LlamakeError(f"{out} is part of the source. Name another file to write.")


@contextmanager
def _partial_file(out: Path) -> Iterator[Path]:
    """`atomic_output`, locked while it is in use, so that a later run can tell what was left."""
    with atomic_output(out) as file, file.open("wb") as held:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(held, fcntl.LOCK_EX)
        yield file


def _remove_abandoned(out: Path) -> None:
    """Clears the hidden, full-sized file that a killed export leaves."""
    for file in out.parent.glob(f".{glob.escape(out.name[:60])}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), file.open("rb+") as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if file.stat().st_size:  # an empty one may be about to be locked
                file.unlink()


@contextmanager
def _checking(source: Path, checklist: dict[str, str]) -> Iterator[Callable[[], None]]:
    """Checks MD5s while the block runs, and waits for them after it. Yields a way to fail early."""
    files, abandoned = checkpoint_files(source), threading.Event()

    def stop_if_abandoned(_: int) -> None:
        if abandoned.is_set():
            raise InterruptedError

    def raise_if_mismatched() -> None:
        for check in checks:
            if check.done():
                check.result()

    with ThreadPoolExecutor(4) as pool:
        smallest_first = sorted(checklist, key=lambda name: files[name].stat().st_size)
        verify = partial(_verify_once, advance=stop_if_abandoned)
        checks = [pool.submit(verify, files[name], checklist[name]) for name in smallest_first]
        try:
            yield raise_if_mismatched
            for check in checks:
                check.result()
        finally:
            abandoned.set()
            for check in checks:
                check.cancel()


def _verify_once(file: Path, md5: str, advance: Callable[[int], None]) -> None:
    """MD5 is slower than the export itself, so the store remembers the content that has passed."""
    store = Store()
    code = code_digests("llamake.checkpoint.checklist")
    recipe = Recipe("md5", code, {"file": store.memo.digest(file)}, {"md5": md5}, {})
    store.obtain(recipe, lambda _: verify_file(file, md5, advance), shared=False)
