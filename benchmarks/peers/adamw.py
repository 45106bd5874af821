"""The peers' optimizer: AdamW with Baton's weight decay, and clipping."""

from collections.abc import Sequence

import torch
from torch import nn


class ClippedAdamW:
    """`tuned` fuses the update, and the clipping into it."""

    def __init__(
        self, parameters: Sequence[nn.Parameter], *, lr: float, clip: float, tuned: bool
    ) -> None:
        self._parameters = parameters
        self._clip = clip
        self._tuned = tuned
        groups = [
            {"params": [p for p in parameters if p.dim() >= 2], "weight_decay": 0.1},
            {"params": [p for p in parameters if p.dim() < 2], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, lr=lr, fused=tuned or None)

    def step(self, norm: torch.Tensor) -> None:
        """Clips the gradients, whose norm is `norm`, applies them and clears them."""
        if self._tuned:
            # The fused step divides the gradients by this, as it does for a GradScaler.
            vars(self._optimizer)["grad_scale"] = ((norm + 1e-6) / self._clip).clamp(min=1.0)
        else:
            nn.utils.clip_grads_with_norm_(self._parameters, self._clip, norm)
        self._optimizer.step()
        self._optimizer.zero_grad()
