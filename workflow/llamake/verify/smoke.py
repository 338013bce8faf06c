"""The gate that an export must pass: read back against its source, then run."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from llamake import native
from llamake.checkpoint.model import Checkpoint
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.machine import available_memory
from llamake.runtime.core import Core
from llamake.runtime.decoding import generate_tokens
from llamake.runtime.sampling import Sampler
from llamake.tokenizer.codec import Tokenizer
from llamake.tokenizer.prompts import chat_ids, prompt_ids
from llamake.verify.agreement import Logits
from llamake.verify.checks import Check, require_all, run_check
from llamake.verify.constants import check_constants, check_layout
from llamake.verify.forward import last_logits
from llamake.verify.logits import LogitsJudge
from llamake.verify.probes import TOKENIZER_PROBES
from llamake.verify.reference_file import Reference
from llamake.verify.settings import SmokeSettings
from llamake.verify.tensors import check_bounds, error_by_layer, measure_tensors
from llamake.verify.tokenizer import check_ids, check_vocabulary
from llamake.verify.unit import COMPARE

_DECODE_STEPS = 6
_MEMORY_SHARE = 0.9  # a larger file is read from the disk again on every pass
_TOKENS_FROM_DISK = 2


def smoke_test(
    checkpoint: Checkpoint,
    export_name: str,
    model_file: Path,
    reference_file: Path,
    settings: SmokeSettings,
    threads: int,
) -> dict[str, Any]:
    """The report, ready for JSON. A bad file gives the verdict "fail", not an exception."""
    native.load(COMPARE)  # outside any check: a missing compiler is not the file's fault
    test = _SmokeTest(checkpoint, export_name, model_file, reference_file, settings, threads)
    test.read_back()
    if test.passed("layout", "vocabulary", "token ids"):
        test.run()
    checkpoint.check_unchanged()
    return test.report()


def require_pass(report: Mapping[str, Any], what: str) -> None:
    """Raises LlamakeError that names each failed check."""
    require_all(report["checks"], what)


class _SmokeTest:
    def __init__(
        self,
        source: Checkpoint,
        export_name: str,
        model_file: Path,
        reference_file: Path,
        settings: SmokeSettings,
        threads: int,
    ) -> None:
        self.source = source
        self.export_name = export_name
        self.precision, *_, self.container = export_name.split(".")
        self.model_file = model_file
        self.reference = Reference.load(reference_file)
        self.settings = settings
        self.threads = threads
        self.checks: list[Check] = []
        self.results: dict[str, Any] = {
            "mean_kl": None,
            "top1": None,
            "samples": [],
            "error_by_layer": [],
        }

    def read_back(self) -> None:
        self.check("file", lambda: f"it opens as {self.stored.format}")
        if not self.passed("file"):
            return
        self.check("constants", lambda: check_constants(self.source, self.export_name, self.stored))
        self.check("layout", lambda: check_layout(self.source, self.export_name, self.stored))
        if self.passed("layout"):
            self.check("tensors", self.check_tensors)
        if self.container == "gguf":
            self.check("vocabulary", lambda: check_vocabulary(self.source, self.stored.vocabulary))
        probes = (TOKENIZER_PROBES, self.reference.probe_ids)
        self.check("token ids", lambda: check_ids(self.tokenizer, *probes))

    def run(self) -> None:
        core = Core(self.stored, self.threads)
        judge = LogitsJudge(
            core,
            self.reference,
            self.precision,
            self.settings.limits.get(self.precision, {}),
            self.run_on_stored_weights if self.passed() and self.precision != "f32" else None,
        )
        sequences = len(self.reference.sequences) if self.fits else 1
        self.check("prefill", lambda: judge.check_prefill(sequences))
        if agreement := judge.prefill_agreement:
            self.results |= {"mean_kl": agreement.mean_kl, "top1": agreement.top1}
            steps = _DECODE_STEPS if self.fits else 1
            self.check("token by token", lambda: judge.check_token_by_token(steps))
            self.check("generation", lambda: self.check_generation(core))

    def report(self) -> dict[str, Any]:
        verdict = "pass" if self.passed() else "fail"
        return {"verdict": verdict, "checks": self.checks, **self.results}

    def check(self, name: str, check: Callable[[], str]) -> None:
        result = run_check(name, check)
        # Readers name the file, whose place in the store would tell the user nothing.
        result["detail"] = result["detail"].replace(str(self.model_file), self.export_name)
        self.checks.append(result)

    def passed(self, *names: str) -> bool:
        """Whether none of these has failed; with no names, whether nothing has."""
        failed = {check["name"] for check in self.checks if not check["passed"]}
        return not (failed & {"file", *names} if names else failed)

    @cached_property
    def fits(self) -> bool:
        return self.model_file.stat().st_size <= _MEMORY_SHARE * available_memory()

    @cached_property
    def stored(self) -> Checkpoint:
        return open_checkpoint(self.model_file)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """A .bin holds none, and its tokenizer.bin has a check of its own."""
        return Tokenizer((self.stored if self.container == "gguf" else self.source).vocabulary)

    def check_tensors(self) -> str:
        deviations = measure_tensors(
            self.source.tensors, self.stored.tensors, self.threads, self.fits
        )
        self.results["error_by_layer"] = error_by_layer(deviations)
        return check_bounds(deviations)

    def run_on_stored_weights(self) -> list[Logits]:
        positions = max(map(len, self.reference.logits))
        model, sequences = self.source.architecture, self.reference.sequences
        return last_logits(model, self.stored.tensors, sequences, positions, self.threads)

    def check_generation(self, core: Core) -> str:
        prompts, max_tokens = self.settings.prompts, self.settings.max_tokens
        if not self.fits:
            prompts, max_tokens = prompts[:1], min(max_tokens, _TOKENS_FROM_DISK)
        stop_ids, count = self.tokenizer.vocabulary.stop_ids, 0
        for prompt in prompts:
            ids = self.prompt_ids(prompt)
            tokens = list(generate_tokens(core, ids, Sampler(0.0, 1.0, 0), max_tokens, stop_ids))
            text = "".join(self.tokenizer.stream(tokens))
            self.results["samples"].append({"prompt": prompt, "text": text})
            count += len(tokens)
        remark = "" if self.fits else "; few, since the file is larger than memory"
        return f"{count} tokens{remark}"

    def prompt_ids(self, prompt: str) -> list[int]:
        """Through the chat template if there is one, and cut to leave room in a small context."""
        if self.tokenizer.vocabulary.chat_template is None:
            ids = prompt_ids(self.tokenizer, prompt)
        else:
            try:
                ids = chat_ids(self.tokenizer, [{"role": "user", "content": prompt}])
            except LlamakeError as error:
                raise LlamakeError(f"{error} `chat: none` builds without a template.") from None
        context = self.stored.architecture.context_length
        return ids if len(ids) < context else ids[: max(1, context // 2)]
