"""Converts between a Vocabulary and sentencepiece's own tokenizer.model."""

from typing import Any

from llamake.tokenizer.diagnosis import UnsupportedError
from llamake.tokenizer.vocabulary import Kind, Vocabulary, find_kinds


def parse_sentencepiece(content: bytes) -> Vocabulary:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    model = _empty_model()
    try:
        model.ParseFromString(content)
    except DecodeError:
        raise ValueError("it is cut short, or in no format that llamake knows") from None
    if not model.HasField("normalizer_spec"):  # the last field of every trained model
        raise ValueError("it is cut short, or in no format that llamake knows")
    _refuse_unsupported(model)

    pieces, scores, kinds = zip(*[(p.piece, p.score, p.type) for p in model.pieces], strict=True)
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    controls = {pieces[token]: token for token in find_kinds(bytes(kinds), Kind.CONTROL)}
    return Vocabulary(
        pieces=pieces,
        kinds=bytes(kinds),
        scores=scores,
        space_prefix="forced" if normalizer.add_dummy_prefix else "never",
        chat_space_prefix="always" if normalizer.add_dummy_prefix else "never",
        squeeze_spaces=normalizer.remove_extra_whitespaces,
        charsmap=normalizer.precompiled_charsmap,
        unk_id=kinds.index(Kind.UNKNOWN),
        bos_id=controls.get(trainer.bos_piece),
        eos_id=controls.get(trainer.eos_piece),
        pad_id=controls.get(trainer.pad_piece),
        add_bos=trainer.bos_piece in controls,
    )


def serialize_sentencepiece(vocabulary: Vocabulary, dummy_prefix: bool) -> bytes:
    """A tokenizer.model of all pieces but the appended ones."""
    model = _empty_model()
    size = len(vocabulary) - vocabulary.appended
    add = model.pieces.add
    scores = vocabulary.scores or ()
    for piece, score, kind in zip(vocabulary.pieces[:size], scores, vocabulary.kinds, strict=False):
        add(piece=piece, score=score, type=kind)
    # sentencepiece wants exactly one unknown piece; llama.cpp's converter marks none, or many.
    for token in find_kinds(vocabulary.kinds[:size], Kind.UNKNOWN):
        model.pieces[token].type = Kind.CONTROL
    if vocabulary.unk_id is not None:
        model.pieces[vocabulary.unk_id].type = Kind.UNKNOWN
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.trainer_spec.byte_fallback = Kind.BYTE in vocabulary.kinds
    model.normalizer_spec.add_dummy_prefix = dummy_prefix
    model.normalizer_spec.remove_extra_whitespaces = vocabulary.squeeze_spaces
    model.normalizer_spec.precompiled_charsmap = vocabulary.charsmap
    return bytes(model.SerializeToString())


def _empty_model() -> Any:
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined,unused-ignore]


def _refuse_unsupported(model: Any) -> None:
    trainer = model.trainer_spec
    if trainer.model_type != trainer.BPE:
        name = trainer.ModelType.Name(trainer.model_type).lower()
        raise UnsupportedError(f"sentencepiece's {name} model instead of BPE")
    if trainer.treat_whitespace_as_suffix:
        raise UnsupportedError("treat_whitespace_as_suffix")
    if not model.normalizer_spec.escape_whitespaces:
        raise UnsupportedError("escape_whitespaces=false")
    if model.denormalizer_spec.precompiled_charsmap:
        raise UnsupportedError("denormalization rules")
