"""Which files make up a checkpoint. The Snakefile imports this, so it needs no heavy library."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from llamake.errors import LlamakeError
from llamake.file_kinds import first_bytes, refuse_placeholder
from llamake.files import read_json

HF_CONFIG = "config.json"
META_PARAMS = "params.json"
META_TOKENIZER = "tokenizer.model"
CHECKLIST = "checklist.chk"
TOKENIZER_CHECKLIST = "tokenizer_checklist.chk"
SINGLE_FILE = "weights"  # the role of a source that is one file, whatever its name
MAX_JSON_BYTES = 64 << 20

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_TOKENIZER_SETTINGS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
)
# In transformers' order of preference: the single file, and the pattern of its shards' names.
_HF_WEIGHTS = (
    ("model.safetensors", r"(?!\.|adapter|consolidated).*\d\.safetensors"),
    ("pytorch_model.bin", r"pytorch_model.*\d\.bin"),
)
_INDEX_SUFFIX = ".index.json"
_META_SHARD = re.compile(r"consolidated\.(\d+)\.pth")
_PART_OF_FOLDER = re.compile(
    r"(config|params|.*\.index)\.json|pytorch_model.*\.bin"
    r"|model.*\.safetensors|consolidated\.\d+\.pth"
)
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt", ".gguf")


def is_weight_file(name: str) -> bool:
    is_tokenizer = re.fullmatch(r"(tokenizer|tok\d+)\.\w+", name)
    return name == SINGLE_FILE or (name.endswith(_WEIGHT_SUFFIXES) and not is_tokenizer)


def is_instruct_name(name: str) -> bool:
    """A Meta folder's name is the only sign that it holds a chat model."""
    return "instruct" in name.lower() or "chat" in name.lower()


def wanted_files(names: Iterable[str]) -> list[str]:
    """The files of a folder's or a repository's listing that reading it depends on."""
    present = {name for name in names if "/" not in name}
    if is_meta_layout(present):
        wanted = [META_PARAMS, META_TOKENIZER, CHECKLIST, TOKENIZER_CHECKLIST]
        wanted += meta_shards(present)
    else:
        wanted = [HF_CONFIG, *TOKENIZER_FILES[:2], *_TOKENIZER_SETTINGS, *_hf_weights(present)]
        if "tokenizer.json" not in present:
            wanted += ["vocab.json", "merges.txt"]
    return sorted(present.intersection(wanted))


def checkpoint_files(path: Path) -> dict[str, Path]:
    """Every file that reading `path` depends on, by a role that no renaming of `path` changes."""
    path = checkpoint_root(path)
    if not path.is_dir():
        return {SINGLE_FILE: path} | {file.name: file for file in tokenizers_beside(path)}
    names = list_folder(path)
    files = {name: path / name for name in wanted_files(names)}
    if is_meta_layout(names):
        if tokenizer := meta_tokenizer(path):
            files[META_TOKENIZER] = tokenizer
            if (checklist := tokenizer.with_name(TOKENIZER_CHECKLIST)).exists():
                files[TOKENIZER_CHECKLIST] = checklist
    else:
        files = {name: file for name, file in files.items() if not is_weight_file(name)}
        files |= {name: path / name for name in hf_weight_files(path, names)}
    return dict(sorted(files.items()))


def checkpoint_root(path: Path) -> Path:
    """The folder or the one file that holds the model that `path` names."""
    if not path.exists():
        raise LlamakeError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return checkpoint_root(path.parent) if _PART_OF_FOLDER.fullmatch(path.name) else path
    names = list_folder(path)
    if HF_CONFIG in names or META_PARAMS in names:
        return path
    if "adapter_config.json" in names:
        raise LlamakeError(f"{path} holds a LoRA adapter. Merge it into its base model first.")
    models = sorted(name for name in names if is_weight_file(name))
    if len(models) == 1 and not (_hf_weights(names) or meta_shards(names)):
        return path / models[0]
    raise LlamakeError(
        f"{path} holds neither {HF_CONFIG} (Hugging Face) nor {META_PARAMS} (Meta). Name the "
        "folder that holds one of them, or a .pt, .bin or .gguf file."
    )


def list_folder(folder: Path) -> set[str]:
    try:
        return {entry.name for entry in folder.iterdir()}
    except OSError as error:
        raise LlamakeError(f"{folder} cannot be read: {error.strerror}.") from error


def is_meta_layout(names: Collection[str]) -> bool:
    """Some repositories carry both layouts; Hugging Face's records more."""
    return META_PARAMS in names and not (HF_CONFIG in names and _hf_weights(names))


def meta_shards(names: Iterable[str]) -> dict[str, int]:
    """Each shard's number by its name, in order."""
    numbers = {name: int(match[1]) for name in names if (match := _META_SHARD.fullmatch(name))}
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


def meta_tokenizer(folder: Path) -> Path | None:
    """Llama 2's download keeps one tokenizer above the folders of all its models."""
    above = Path(os.path.abspath(folder)).parent  # noqa: PTH100 (a linked folder's own place)
    places = (place / META_TOKENIZER for place in (folder, above, folder.resolve().parent))
    return next((place for place in places if os.path.lexists(place)), None)


def tokenizers_beside(model: Path) -> list[Path]:
    """The tokenizer files that a one-file model may use, best first. A GGUF holds its own."""
    start = first_bytes(model)
    if start.startswith(b"GGUF"):
        return []
    # A training checkpoint goes with the sentencepiece model, a weight file with the built one.
    kinds = ("model", "gguf", "bin") if start.startswith(b"PK") else ("gguf", "bin", "model")
    candidates = sorted(model.parent.glob("tok[0-9]*.model"))
    candidates += sorted(model.parent.glob("tok[0-9]*.bin"))
    candidates += [model.with_name(f"tokenizer.{kind}") for kind in (*kinds, "json")]
    return [file for file in candidates if file.is_file() and not is_weight_file(file.name)]


def tokenizer_beside(model: Path, vocab_size: int) -> Path | None:
    """llama2.c names the tokenizers that it trains after their size: tok512.model."""
    stems = (f"tok{vocab_size}", "tokenizer")
    return next((file for file in tokenizers_beside(model) if file.stem in stems), None)


def hf_weight_files(folder: Path, names: Collection[str]) -> list[str]:
    """An index has the last word, so that leftovers of other downloads are not read."""
    wanted = sorted(set(hf_index(folder, names).values())) or _hf_weights(names)
    if missing := [name for name in wanted if name not in names]:
        raise LlamakeError(f"{folder} lacks the shard {', '.join(missing[:8])}. Download it.")
    return wanted


def hf_index(folder: Path, names: Collection[str]) -> dict[str, str]:
    """The file of each tensor, if the weights in use have an index."""
    index = next((name for name in _hf_weights(names) if name.endswith(_INDEX_SUFFIX)), None)
    return read_index(folder / index) if index else {}


def read_index(index: Path) -> dict[str, str]:
    content = read_settings_file(index)
    weight_map = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(weight_map, dict) or not weight_map:
        raise LlamakeError(f"{index} has no weight_map of tensors to files. Download it again.")
    for name in weight_map.values():
        if not isinstance(name, str) or not re.fullmatch(r"(\./)?[^/\\\0.][^/\\\0]*", name):
            raise LlamakeError(
                f"{index} names {name!r:.200}, which is not a file in its own folder, so it was "
                "not followed. Get the checkpoint from a source that you trust."
            )
    return {tensor: name.removeprefix("./") for tensor, name in weight_map.items()}


def read_settings_file(path: Path) -> object:
    refuse_placeholder(path)
    if path.stat().st_size > MAX_JSON_BYTES:
        raise LlamakeError(
            f"{path} is over {MAX_JSON_BYTES >> 20} MiB, too large to hold a model's settings. "
            "Download it again."
        )
    return read_json(path)


def _hf_weights(names: Collection[str]) -> list[str]:
    """A single file, or an index and then its likely shards. Empty if there are none."""
    choices = []
    for single, shard_pattern in _HF_WEIGHTS:
        if single in names:
            choices.append([single])
        shards = sorted(name for name in names if re.fullmatch(shard_pattern, name))
        index = [single + _INDEX_SUFFIX] if single + _INDEX_SUFFIX in names else []
        choices.append(index + shards)
    # An index is often left behind when only the other kind of weights is downloaded.
    usable = (choice for choice in choices if any(map(is_weight_file, choice)))
    return next(usable, max(choices, key=len))
