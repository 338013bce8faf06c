"""Builds the tokenizer files, and checks their ids against the source tokenizer's."""

from llamake.pipeline.job import Job
from llamake.pipeline.source import Source, opened_checkpoint
from llamake.store.code import code_digests, tool_versions
from llamake.store.records import Recipe
from llamake.store.store import Entry, Staging

CODEC_TOOLS = ("sentencepiece", "tokenizers", "tiktoken", "jinja2")


def obtain(job: Job) -> Entry:
    source = Source.read(job.variant)

    def build(staging: Staging) -> None:
        from llamake.tokenizer.gguf import write_tokenizer_gguf
        from llamake.tokenizer.llama2c import fits_tokenizer_bin, write_tokenizer_bin
        from llamake.verify.tokenizer import check_tokenizer

        with opened_checkpoint(job, source) as checkpoint:
            write_tokenizer_gguf(checkpoint.vocabulary, file := staging.output("tokenizer.gguf"))
            check_tokenizer(checkpoint, file, "gguf")
            if fits_tokenizer_bin(checkpoint.vocabulary):
                write_tokenizer_bin(checkpoint.vocabulary, file := staging.output("tokenizer.bin"))
                check_tokenizer(checkpoint, file, "bin")

    tools = tool_versions("gguf", *CODEC_TOOLS)
    recipe = Recipe("tokenizer", code_digests(__name__), source.inputs, source.settings, tools)
    return job.obtain(recipe, build)
