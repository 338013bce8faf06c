"""Tokenizers of any size, trained on generated text by the libraries that define their formats."""

import base64
import io
import json
import random
from functools import cache
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
INST = (
    "{% for message in messages %}{% if message['role'] == 'user' %}"
    "{{ bos_token + '[INST] ' + message['content'].strip() + ' [/INST]' }}"
    "{% else %}{{ ' ' + message['content'].strip() + ' ' + eos_token }}{% endif %}{% endfor %}"
)

_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPLITS = {"llama3": _LLAMA3_SPLIT, "qwen2": _LLAMA3_SPLIT.replace(r"\p{N}{1,3}", r"\p{N}")}
_END, _TURN_START, _TURN_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
_TIKTOKEN_SPECIALS = 256
_TEXT = """Once upon a time, there was a little girl who lived near the river with her old dog.
One day she found a red box, and she wanted to know what was in it. "Let's open it!" she said.
def sort(values): return [x for x in sorted(values) if x > 0]  # 3333+777 = 4110
The user and the assistant talk about the system: café, naïve, 1234567890?"""


def write_tokenizer(
    folder: Path, kind: str, size: int, chat_template: str | None = None, seed: int = 0
) -> dict[str, int]:
    """Writes a Hugging Face folder's tokenizer files and returns config.json's token ids.

    Kinds: sentencepiece, and as tokenizer.json: sentencepiece-json, gpt2, llama3, qwen2.
    """
    config: dict[str, Any]
    if kind.startswith("sentencepiece"):
        config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "legacy": True}
        config |= {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
        ids = {"bos_token_id": 1, "eos_token_id": 2}
    else:
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "add_bos_token": kind == "llama3"}
        config |= {"bos_token": _END, "eos_token": _TURN_END}
        ids = {"bos_token_id": size - 3, "eos_token_id": size - 1}
    if kind == "sentencepiece":
        (folder / "tokenizer.model").write_bytes(sentencepiece_model(size, seed))
    elif kind == "sentencepiece-json":
        _sentencepiece_json(size, seed).save(str(folder / "tokenizer.json"))
    else:
        _byte_level_json(kind, size, seed).save(str(folder / "tokenizer.json"))
    if chat_template:
        config["chat_template"] = chat_template
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
    return ids


@cache
def sentencepiece_model(size: int, seed: int = 0) -> bytes:
    """A tokenizer.model with Llama 2's settings. `size` is at least 400."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_corpus(size, seed)),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        character_coverage=1.0,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def tiktoken_model(size: int, seed: int = 0) -> bytes:
    """Llama 3's kind of tokenizer.model. `size` counts the special tokens, which it leaves out."""
    ranks = Tokenizer.from_str(_byte_level_bpe("llama3", size - _TIKTOKEN_SPECIALS, seed))
    # Printable Latin-1 characters stand for themselves, later ones for the other bytes in order.
    alphabet = sorted(pre.ByteLevel.alphabet())
    others = iter(byte for byte in range(256) if chr(byte) not in alphabet)
    byte_of = {char: ord(char) if ord(char) < 256 else next(others) for char in alphabet}
    return b"".join(
        b"%s %d\n" % (base64.b64encode(bytes(byte_of[char] for char in piece)), rank)
        for piece, rank in sorted(ranks.get_vocab().items(), key=lambda item: item[1])
    )


def _corpus(size: int, seed: int) -> list[str]:
    """Some real text, and enough invented words to fill the vocabulary."""
    rng = random.Random(seed)
    syllables = [first + second for first in "bcdfghjklmnprstvwz" for second in "aeiouy"]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(2 * size)]
    return _TEXT.splitlines() * 8 + [" ".join(words[i : i + 10]) for i in range(0, len(words), 10)]


@cache
def _byte_level_bpe(kind: str, size: int, seed: int) -> str:
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama3"))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=kind == "gpt2")
    if kind != "gpt2":
        split = pre.Split(Regex(_SPLITS[kind]), "isolated")
        tokenizer.pre_tokenizer = pre.Sequence([split, tokenizer.pre_tokenizer])
    if kind == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(_corpus(size, seed), trainer)
    assert tokenizer.get_vocab_size() == size
    return str(tokenizer.to_str())


def _byte_level_json(kind: str, size: int, seed: int) -> Tokenizer:
    tokenizer: Tokenizer = Tokenizer.from_str(_byte_level_bpe(kind, size - 3, seed))
    tokenizer.add_special_tokens([_END, _TURN_START, _TURN_END])
    if kind == "llama3":
        tokenizer.post_processor = _prepend(_END, size - 3)
    return tokenizer


def _sentencepiece_json(size: int, seed: int) -> Tokenizer:
    """The same pieces as sentencepiece_model's, in the form of Llama 2's tokenizer.json."""
    source = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model(size, seed))
    ids = {source.id_to_piece(index): index for index in range(size)}
    splits = ((piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in ids and right in ids]
    model = models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    tokenizer.post_processor = _prepend("<s>", 1)
    return tokenizer


def _prepend(token: str, token_id: int) -> processors.TemplateProcessing:
    return processors.TemplateProcessing(single=f"{token} $A", special_tokens=[(token, token_id)])
