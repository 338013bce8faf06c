"""A plain float32 forward pass in torch. It holds a few rows of one weight matrix at a time."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from llamake.architecture import Architecture
from llamake.checkpoint.tensor import Tensor

_BLOCK_WEIGHTS = 1 << 20


def last_logits(
    architecture: Architecture,
    tensors: Mapping[str, Tensor],
    sequences: Sequence[Sequence[int]],
    positions: int,
    threads: int,
) -> list[NDArray[np.float32]]:
    """Logits of each sequence's last `positions` tokens, from one pass over the weights."""
    # Our threads read as well as multiply, and sleep when idle, whereas torch's would spin.
    torch.set_num_threads(1)
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        logits = _Pass(architecture, tensors, sequences, pool).run(positions)
    return [part.numpy() for part in logits]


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
        self.cos = torch.from_numpy(np.cos(angles)).float()
        self.sin = torch.from_numpy(np.sin(angles)).float()

    def run(self, positions: int) -> Sequence[torch.Tensor]:
        x = torch.cat([self.rows("token_embd.weight", token, token + 1) for token in self.tokens])
        for layer in range(self.model.n_layers):
            block = f"blk.{layer}"
            x = x + self.attention(block, self.norm(f"{block}.attn_norm", x))
            x = x + self.feed_forward(block, self.norm(f"{block}.ffn_norm", x))
        wanted = [part[-positions:] for part in x.split(self.lengths)]
        output = "output" if "output.weight" in self.tensors else "token_embd"
        logits = self.linear(output, self.norm("output_norm", torch.cat(wanted)))
        return list(logits.split([len(part) for part in wanted]))

    def attention(self, block: str, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            self.linear(f"{block}.attn_{kind}", x).unflatten(1, (-1, self.model.head_size))
            for kind in "qkv"
        )
        if self.model.qk_norm:
            q, k = self.norm(f"{block}.attn_q_norm", q), self.norm(f"{block}.attn_k_norm", k)
        parts = (part.split(self.lengths) for part in (self.rotate(q), self.rotate(k), v))
        heads = torch.cat([self.attend(*sequence) for sequence in zip(*parts, strict=True)])
        return self.linear(f"{block}.attn_output", heads.flatten(1))

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """One sequence; each argument is (tokens, heads, head_size)."""
        distance = torch.arange(len(q))[:, None] - torch.arange(len(q))
        seen = (distance >= 0) & (distance < (self.model.sliding_window or len(q)))
        q, k, v = (part.transpose(0, 1)[None] for part in (q, k, v))
        heads = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)
        return heads[0].transpose(0, 1)

    def rotate(self, x: torch.Tensor) -> torch.Tensor:
        a, b = (x[..., 0::2], x[..., 1::2]) if self.model.rope_interleaved else x.chunk(2, -1)
        # Q and K only meet in a dot product, so the pairs need not return to their places.
        return torch.cat([a * self.cos - b * self.sin, a * self.sin + b * self.cos], -1)

    def feed_forward(self, block: str, x: torch.Tensor) -> torch.Tensor:
        gate = torch.nn.functional.silu(self.linear(f"{block}.ffn_gate", x))
        return self.linear(f"{block}.ffn_down", gate * self.linear(f"{block}.ffn_up", x))

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + self.model.norm_eps)
        return x * scale * self.vector(f"{name}.weight")

    def linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        def product(span: tuple[int, int]) -> torch.Tensor:
            return self.rows(f"{name}.weight", *span) @ x.T

        spans = self.tensors[f"{name}.weight"].row_ranges(_BLOCK_WEIGHTS)
        y = torch.cat(list(self.pool.map(product, spans))).T.contiguous()
        return y + self.vector(f"{name}.bias") if f"{name}.bias" in self.tensors else y

    def rows(self, name: str, start: int, stop: int) -> torch.Tensor:
        return torch.from_numpy(self.tensors[name].rows(start, stop))

    def vector(self, name: str) -> torch.Tensor:
        return torch.from_numpy(self.tensors[name].read())
