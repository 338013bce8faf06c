"""The ways in which people use a model, each recorded apart."""

from typing import Any

import torch

from llamake.census.models import Model
from llamake.census.recorder import Recorder
from llamake.errors import LlamakeError

TRAINING_TOKENS = 128
NEW_TOKENS = 3
SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 40, "top_p": 0.9}
CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params")

Recordings = dict[str, Recorder]  # by phase


def run_forward(model: Model, length: int, repeats: dict[str, float]) -> Recordings:
    """One unpadded sequence, with FLOPs weighted by the number of layers that each stands for."""
    recorder, inputs = Recorder(), _inputs(model, 1, length)
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    hooks = []
    for name, count in repeats.items():
        layer = model.get_submodule(name)
        hooks += [
            layer.register_forward_pre_hook(lambda *_, n=count: setattr(recorder, "repeats", n)),
            layer.register_forward_hook(lambda *_: setattr(recorder, "repeats", 1.0)),
        ]
    model.eval()
    with torch.no_grad(), recorder:
        model(**inputs)
    for hook in hooks:
        hook.remove()
    return {"forward": recorder}


def run_decode(model: Model, length: int) -> Recordings:
    """One more token through the KV cache: the shapes that generation spends its time on."""
    recorder = Recorder()
    prompt, step = _inputs(model, 1, length - 1), _inputs(model, 1, length)
    token = step["input_ids"][:, -1:].clone()
    model.eval()
    if model.config.is_encoder_decoder:
        prompt["decoder_input_ids"] = prompt["input_ids"]
    with torch.no_grad(), Recorder():  # not kept, but it makes fake tensors act like real ones
        first = model(**prompt, use_cache=True)
    keyword = next((name for name in CACHE_KEYWORDS if name in first), None)
    if keyword is None:
        raise LlamakeError("the model returns no cache")
    if model.config.is_encoder_decoder:
        step = {"encoder_outputs": (first.encoder_last_hidden_state,), "decoder_input_ids": token}
    else:
        step["input_ids"] = token
    with torch.no_grad(), recorder:
        model(**step, **{keyword: first[keyword]}, use_cache=True)
    return {"decode": recorder}


def run_generate(model: Model, length: int, settings: dict[str, Any]) -> Recordings:
    """generate(): greedy on one prompt, sampled on a padded pair, and with the entry's settings."""
    recorder = Recorder()
    ways = [(1, {}), (2, SAMPLING), *([(1, settings)] if settings else [])]
    common = {"max_new_tokens": NEW_TOKENS, "pad_token_id": 0, "eos_token_id": 1, "use_cache": True}
    model.eval()
    for rows, options in ways:
        inputs = _inputs(model, rows, length)
        with recorder:
            model.generate(**inputs, **(options | common))
    return {"generate": recorder}


def run_training(model: Model, length: int) -> Recordings:
    """One step on a padded pair: the model's own loss, its gradients, clipping and AdamW."""
    recordings = {phase: Recorder() for phase in ("loss", "backward", "optimizer")}
    inputs = _inputs(model, 2, min(length, TRAINING_TOKENS))
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
    # What PyTorch picks for real weights; it does not pick by itself for fake ones.
    foreach = model.device.type == "cuda"
    optimizer = torch.optim.AdamW(model.parameters(), foreach=foreach)
    model.train()
    with recordings["loss"]:
        loss = model(**inputs, labels=labels, use_cache=False).loss
    with recordings["backward"]:
        loss.backward()
    with recordings["optimizer"]:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=foreach)
        optimizer.step()
    return recordings


def _inputs(model: Model, rows: int, length: int) -> dict[str, Any]:
    """Ids and a mask in which the second row, if there is one, is padded on the left."""
    ids = 2 + torch.arange(rows * length).reshape(rows, length) % (model.config.vocab_size - 2)
    mask = torch.ones_like(ids)
    mask[1:, :2] = 0
    return {"input_ids": (ids * mask).to(model.device), "attention_mask": mask.to(model.device)}
