"""The names of the weight files that can be built. The Snakefile imports this."""

GGUF_PRECISIONS = ("f32", "f16", "bf16", "q8_0", "q4_0")
# llama2.c's file versions. No stock program runs version 1, so only `llamake export` offers it.
BIN_VERSIONS = {"f32.bin": 0, "f32.v1.bin": 1, "q8_0.bin": 2}

EXPORTS = (*(f"{precision}.gguf" for precision in GGUF_PRECISIONS), "f32.bin", "q8_0.bin")
