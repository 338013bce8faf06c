"""A model with its own code, and an operator (erfinv) that no other has."""

import os
from pathlib import Path

import torch
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

Path(os.environ["TOY_MARK"]).touch()


class ToyConfig(PretrainedConfig):
    model_type = "toy"

    def __init__(self, hidden_size=8, vocab_size=300, num_hidden_layers=4, fault=None, **others):
        self.hidden_size, self.vocab_size = hidden_size, vocab_size
        self.num_hidden_layers, self.fault = num_hidden_layers, fault
        super().__init__(**others)


class ToyModel(PreTrainedModel):
    config_class = ToyConfig

    def __init__(self, config):
        super().__init__(config)
        width = config.hidden_size
        self.embedding = torch.nn.Embedding(config.vocab_size, width)
        self.layers = torch.nn.ModuleList(
            torch.nn.Linear(width, width) for _ in range(config.num_hidden_layers)
        )
        self.post_init()

    def forward(self, input_ids, labels=None, **_):
        if self.config.fault == "abort":
            os.abort()
        if self.config.fault == "no loss" and labels is not None:
            raise NotImplementedError("it cannot train")
        hidden = self.embedding(input_ids)
        for layer in self.layers:
            hidden = layer(hidden).tanh().erfinv()
        logits = hidden @ self.embedding.weight.T
        loss = (
            None
            if labels is None
            else torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        )
        return CausalLMOutput(loss=loss, logits=logits)
