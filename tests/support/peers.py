"""What transformers and llama.cpp make of a model."""

import subprocess

import numpy as np
import torch
from gguf import GGUFReader

FLOAT32_CACHE = ("-fa", "off", "-ctk", "f32", "-ctv", "f32")
_PLAIN = ("-t", 1, "-c", 512, "--no-escape")


def transformers_logits(folder, ids):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        return model(torch.tensor([ids])).logits[0].numpy()


def mean_kl(expected, actual):
    log_p, log_q = (torch.from_numpy(side).double().log_softmax(-1) for side in (expected, actual))
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean().item()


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
        greedy = ["--temp", 0, "-n", tokens, "-no-cnv", "--no-display-prompt"]
        arguments = ["-m", model, "-p", prompt, *greedy, *_PLAIN, *FLOAT32_CACHE]
        # On a busy machine the program can exit before its printing thread is through.
        for _ in range(10):
            text = self.run("completion", *arguments).decode(errors="replace")
            if text.endswith("\n\n"):
                return text.removesuffix("\n\n").removesuffix(" [end of text]\n")
        raise AssertionError(f"llama-completion never printed its closing lines: {text!r}")

    def logits(self, model, text, *options):
        """The text's ids, and a row of logits for each."""
        saved = model.with_suffix(".logits")
        self.run("results", "-m", model, "-p", text, "-o", saved, *_PLAIN, *options)
        ids, logits = (np.array(tensor.data) for tensor in GGUFReader(saved).tensors)
        return ids.tolist(), logits.reshape(len(ids), -1)
