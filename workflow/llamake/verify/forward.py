"""A plain float32 forward pass in NumPy. It holds a few rows of one weight matrix at a time."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from llamake.architecture import Architecture
from llamake.checkpoint.dtypes import Floats
from llamake.checkpoint.tensor import Tensor

_BLOCK_WEIGHTS = 1 << 20


def last_logits(
    architecture: Architecture,
    tensors: Mapping[str, Tensor],
    sequences: Sequence[Sequence[int]],
    positions: int,
    threads: int,
) -> list[Floats]:
    """Logits of each sequence's last `positions` tokens, from one pass over the weights."""
    # Callers look for NaN and infinity in the logits, where they can name the cause.
    be_quiet = partial(np.seterr, all="ignore")
    with np.errstate(all="ignore"), ThreadPoolExecutor(threads, initializer=be_quiet) as pool:
        return _Pass(architecture, tensors, sequences, pool).run(positions)


def _split(x: Floats, lengths: Sequence[int]) -> list[Floats]:
    return np.split(x, np.cumsum(lengths[:-1], dtype=int))


class _Pass:
    """The sequences lie end to end, one row a token. Only attention tells them apart."""

    def __init__(
        self,
        architecture: Architecture,
        tensors: Mapping[str, Tensor],
        sequences: Sequence[Sequence[int]],
        pool: ThreadPoolExecutor,
    ) -> None:
        self.pool = pool
        self.model = architecture
        self.tensors = tensors
        self.tokens = [token for sequence in sequences for token in sequence]
        self.lengths = [len(sequence) for sequence in sequences]
        positions = np.concatenate([np.arange(length) for length in self.lengths])
        angles = positions[:, None, None] * architecture.rope_frequencies()  # tokens, 1, pairs
        self.cos, self.sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    def run(self, positions: int) -> list[Floats]:
        embedding = self.tensors["token_embd.weight"]
        x = np.concatenate([embedding.rows(token, token + 1) for token in self.tokens])
        for layer in range(self.model.n_layers):
            block = f"blk.{layer}"
            x = x + self.attention(block, self.norm(f"{block}.attn_norm", x))
            x = x + self.feed_forward(block, self.norm(f"{block}.ffn_norm", x))
        wanted = [part[-positions:] for part in _split(x, self.lengths)]
        output = "output" if "output.weight" in self.tensors else "token_embd"
        logits = self.linear(output, self.norm("output_norm", np.concatenate(wanted)))
        return _split(logits, [len(part) for part in wanted])

    def attention(self, block: str, x: Floats) -> Floats:
        q, k, v = (
            self.linear(f"{block}.attn_{kind}", x).reshape(len(x), -1, self.model.head_size)
            for kind in "qkv"
        )
        if self.model.qk_norm:
            q, k = self.norm(f"{block}.attn_q_norm", q), self.norm(f"{block}.attn_k_norm", k)
        parts = (_split(part, self.lengths) for part in (self.rotate(q), self.rotate(k), v))
        heads = np.concatenate([self.attend(*sequence) for sequence in zip(*parts, strict=True)])
        return self.linear(f"{block}.attn_output", heads)

    def attend(self, q: Floats, k: Floats, v: Floats) -> Floats:
        """One sequence, from (tokens, heads, head_size) each to the heads side by side."""
        distance = np.arange(len(q))[:, None] - np.arange(len(q))
        seen = (distance >= 0) & (distance < (self.model.sliding_window or len(q)))
        group = self.model.n_heads // self.model.n_kv_heads

        def mix(head: int) -> Floats:
            scores = q[:, head] @ k[:, head // group].T * self.model.head_size**-0.5
            scores = np.where(seen, scores, -np.inf)
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            return np.asarray(weights @ v[:, head // group] / weights.sum(-1, keepdims=True))

        return np.hstack(list(self.pool.map(mix, range(self.model.n_heads))))

    def rotate(self, x: Floats) -> Floats:
        a, b = (x[..., 0::2], x[..., 1::2]) if self.model.rope_interleaved else np.split(x, 2, -1)
        # Q and K only meet in a dot product, so the pairs need not return to their places.
        return np.concatenate([a * self.cos - b * self.sin, a * self.sin + b * self.cos], -1)

    def feed_forward(self, block: str, x: Floats) -> Floats:
        gate, up = self.linear(f"{block}.ffn_gate", x), self.linear(f"{block}.ffn_up", x)
        return self.linear(f"{block}.ffn_down", gate / (1 + np.exp(-gate)) * up)

    def norm(self, name: str, x: Floats) -> Floats:
        rms = np.sqrt(np.square(x).mean(-1, keepdims=True) + self.model.norm_eps)
        return np.asarray(x / rms * self.tensors[f"{name}.weight"].read())

    def linear(self, name: str, x: Floats) -> Floats:
        weight, bias = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")

        def product(span: tuple[int, int]) -> Floats:
            return weight.rows(*span) @ x.T

        y = np.vstack(list(self.pool.map(product, weight.row_ranges(_BLOCK_WEIGHTS)))).T.copy()
        return y if bias is None else y + bias.read()
