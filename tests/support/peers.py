"""What transformers and llama.cpp make of a model."""

import struct
import subprocess
from pathlib import Path

import numpy as np
import torch


def transformers_logits(folder, ids):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        return model(torch.tensor([ids])).logits[0].numpy()


def log_softmax(logits):
    return torch.from_numpy(logits).double().log_softmax(-1).numpy()


def mean_kl(expected_logits, log_probabilities):
    expected = log_softmax(expected_logits)
    return (np.exp(expected) * (expected - log_probabilities)).sum(-1).mean()


class LlamaCpp:
    """`program` is the fixture that finds a program by name."""

    def __init__(self, program):
        self.program = program

    def run(self, tool, *arguments):
        command = [self.program(f"llama-{tool}"), *map(str, arguments)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
        return done.stdout

    def continuation(self, model, prompt, tokens):
        greedy = ["--temp", 0, "-n", tokens, "-no-cnv", "--no-display-prompt", "--no-escape"]
        exact = ["-t", 1, "-c", 256, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup"]
        text = self.run("completion", "-m", model, "-p", prompt, *greedy, *exact)
        return text.decode(errors="replace").removesuffix("\n\n").removesuffix(" [end of text]\n")

    def log_probabilities(self, model: Path, text, context):
        """The text's first `context` ids, and predictions from the middle to the last but one.

        They are what llama-perplexity saves: 16-bit steps over the 16 nats below each peak.
        """
        saved = model.with_suffix(".logits")
        sizes = ["-c", context, "-b", context, "--chunks", 1, "-t", 1, "--no-warmup", "--no-escape"]
        self.run("perplexity", "-m", model, "-p", text, "--save-all-logits", saved, *sizes)
        with saved.open("rb") as file:
            assert file.read(8) == b"_logits_"
            _, vocab_size, _ = struct.unpack("<3i", file.read(12))
            ids = np.fromfile(file, "<i4", context).tolist()
            row = [
                ("scale", "<f4"),
                ("least", "<f4"),
                ("steps", "<u2", vocab_size + vocab_size % 2),
            ]
            rows = np.fromfile(file, row)
        steps = rows["steps"][:, :vocab_size].astype(np.float64)
        return ids, rows["least"][:, None] + rows["scale"][:, None] * steps
