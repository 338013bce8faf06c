# Every key is described in docs/configuration.md.
models:
  smollm2-135m:
    plain:
      hub: HuggingFaceTB/SmolLM2-135M
      revision: 93efa2f097d58c2a74874c7e644dbc9b0cee75a2
    instruct:
      hub: HuggingFaceTB/SmolLM2-135M-Instruct
      revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
exports: [f32.gguf, q8_0.gguf]
