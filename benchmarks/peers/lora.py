"""LoRA as PEFT computes it, in plain modules, for a machine that has no PEFT."""

import torch
from torch import nn


class LoraLinear(nn.Module):
    """y = W x + 2 B A x, which is an alpha of twice the rank. A and B are in fp32."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base_layer = base
        self.lora_A = nn.Linear(base.in_features, rank, bias=False)
        self.lora_B = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base_layer(x) + self.lora_B(self.lora_A(x)) * 2


def adapt(model: nn.Module, rank: int) -> None:
    """Freezes a model of `transformers`, and adapts every linear layer but its head."""
    model.requires_grad_(False)
    head = model.get_output_embeddings()
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear) and child is not head:
                setattr(parent, name, LoraLinear(child, rank))
