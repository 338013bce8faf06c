"""The checks that every reader makes: a possible architecture, and exactly its tensors."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from llamake.architecture import Architecture
from llamake.checkpoint.tensor import Tensor, same_values
from llamake.errors import LlamakeError

# Llama 405B has 126 layers of width 16,384 and 53,248, in heads of 128.
LIMITS = {"n_layers": 4096, "head_size": 4096, "dim": 1 << 20, "hidden_dim": 1 << 22}
_FASTEST_ROPE = 1e6  # radians per position; real models have at most 1


def check_architecture(architecture: Architecture, origin: Path | str) -> None:
    """Comes before anything whose cost grows with the sizes that a file claims."""
    a = architecture
    problems = [
        f"{name} is {getattr(a, name)}, outside 1 to {limit}"
        for name, limit in LIMITS.items()
        if not 1 <= getattr(a, name) <= limit
    ]
    if a.n_kv_heads < 1 or a.n_heads % a.n_kv_heads:
        problems.append(f"{a.n_heads} heads cannot share {a.n_kv_heads} key-value heads")
    if a.head_size % 2:
        problems.append(f"RoPE needs an even head size, not {a.head_size}")
    if not problems and a.rope_frequencies().max() > _FASTEST_ROPE:
        problems.append("its RoPE settings give absurd frequencies")
    if problems:
        raise LlamakeError(
            f"{origin} does not describe a possible model: {problems[0]}. "
            "Correct it, or get the file again."
        )


def match_tensors(
    architecture: Architecture,
    found: Mapping[str, Tensor],
    name_in_source: Callable[[str], str],
    origin: Path,
) -> dict[str, Tensor]:
    """`found` under GGUF names. Missing, misshapen and surplus tensors are errors."""
    shapes = architecture.tensor_shapes()
    names = {name: name_in_source(name) for name in shapes}
    if missing := [name for name in names.values() if name not in found]:
        raise LlamakeError(
            f"{origin} lacks {_listed(missing)}. The checkpoint is incomplete, or its settings "
            "are another model's: download it again."
        )
    if surplus := sorted(found.keys() - set(names.values())):
        raise LlamakeError(
            f"{origin} holds {_listed(surplus)}, which a {architecture.family} model of "
            f"{architecture.n_layers} layers has no use for. llamake drops nothing: check the "
            "model's settings, or use a model without it."
        )
    for name, shape in shapes.items():
        if (tensor := found[names[name]]).shape != shape:
            raise LlamakeError(
                f"{tensor.path}: {names[name]} has shape {tensor.shape}, but the model's settings "
                f"call for {shape}. Use the settings file that came with these weights."
            )
        tensor.label = names[name]
    return {name: found[source_name] for name, source_name in names.items()}


def tie_equal_output(
    architecture: Architecture, tensors: dict[str, Tensor]
) -> tuple[Architecture, dict[str, Tensor]]:
    """Drops an output matrix that only repeats the embedding, as llama2.c's export.py does."""
    output = tensors.get("output.weight")
    if output is None or not same_values(output, tensors["token_embd.weight"]):
        return architecture, tensors
    rest = {name: tensor for name, tensor in tensors.items() if name != "output.weight"}
    return replace(architecture, tied_output=True), rest


def rename(layer_prefix: str, stems: Mapping[str, str]) -> Callable[[str], str]:
    """Translates GGUF names, `blk.N.stem.weight` or `stem.weight`, by a table of stems."""

    def translate(name: str) -> str:
        *layer, stem, suffix = name.split(".")
        return ".".join([*([layer_prefix, layer[1]] if layer else []), stems[stem], suffix])

    return translate


def _listed(names: Iterable[str]) -> str:
    first, *others = names
    shown = ", ".join([first, *others[:3]])
    rest = f" and {len(others) - 3} more" if len(others) > 3 else ""
    return f"the tensor{'s' if others else ''} {shown}{rest}"
