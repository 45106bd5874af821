"""GPT-2 in plain PyTorch, built a run of layers at a time so that a rank holds only its own."""

import dataclasses

import torch
from torch import nn
from torch.nn import functional


@dataclasses.dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int
    vocab: int
    context: int
    bf16: bool = False


def _normal(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, columns).normal_(std=0.02))


def token_table(config: Config) -> nn.Parameter:
    """The weight that the embedding and the head share; every call gives the same values."""
    torch.manual_seed(0)
    return _normal(config.vocab, config.width)


class Embedding(nn.Module):
    def __init__(self, config: Config, table: nn.Parameter) -> None:
        super().__init__()
        self.table = table
        self.positions = _normal(config.context, config.width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return functional.embedding(tokens, self.table) + self.positions


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.projection = nn.Linear(config.width, config.width)
        self.mlp_norm = nn.LayerNorm(config.width)
        self.up = nn.Linear(config.width, 4 * config.width)
        self.down = nn.Linear(4 * config.width, config.width)
        for linear in (self.qkv, self.projection, self.up, self.down):
            nn.init.normal_(linear.weight, std=0.02)
            nn.init.zeros_(linear.bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).chunk(3, dim=2)
        )
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


class Head(nn.Module):
    def __init__(self, config: Config, table: nn.Parameter) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.table = table

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(self.norm(x), self.table)


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


class Stage(nn.Module):
    """The layers at `indices`: 0 is the embedding, then come the blocks, then the head.

    A layer's initial weights depend only on its index. `table` may be None for blocks alone.
    """

    def __init__(self, config: Config, indices: range, table: nn.Parameter | None) -> None:
        super().__init__()
        self.bf16 = config.bf16
        self.layers = nn.Sequential()
        for index in indices:
            torch.manual_seed(1 + index)
            if 1 <= index <= config.layers:
                self.layers.append(Block(config))
            else:
                assert table is not None
                self.layers.append(Head(config, table) if index else Embedding(config, table))

    def forward(self, x: torch.Tensor, targets: torch.Tensor | None = None) -> torch.Tensor:
        """Given `targets`, returns the loss, which lets torch.compile fuse it with the head."""
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16):
            x = self.layers(x)
        return x if targets is None else cross_entropy(x, targets)
