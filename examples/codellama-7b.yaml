# Meta's two downloads, in the folder where you run:
#   llamake build --cores 8 all --configfile codellama-7b.yaml
# docs/code-llama.md walks through it.
models:
  codellama-7b:
    plain:
      path: CodeLlama-7b
    instruct:
      path: CodeLlama-7b-Instruct
# 27 GB and 7.2 GB for each variant. For llama2.c's own files, list f32.bin and q8_0.bin.
exports: [f32.gguf, q8_0.gguf]
