# Llama 3.1 8B Instruct for a small board, such as the Orange Pi AI Pro, on its CPU.
#
#   llamake doctor --configfile examples/llama-3.1-8b.yaml
#   llamake build all --configfile examples/llama-3.1-8b.yaml
#   llamake run results/llama-3.1-8b/instruct/model.q4_0.gguf -m chat
#
# The repository is gated: accept Meta's terms on its page, then `hf auth login`. For a checkpoint
# that you already have, in Meta's layout or Hugging Face's, put `path: ~/its/folder` for `hub`.
# The download is 16 GB. The files are the same on every machine, so you can build on a larger one.
models:
  llama-3.1-8b:
    instruct:
      hub: meta-llama/Llama-3.1-8B-Instruct
exports:
  - q4_0.gguf  # 4.5 GB, for a board with 8 GB of memory
  - q8_0.gguf  # 8.5 GB, for one with 12 GB or more
