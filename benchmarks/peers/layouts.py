"""The forward and backward pass of a step, in one process, under DDP and in a pipeline.

torch.distributed.pipelining is imported on use, so that it does not delay the others' start.
"""

import itertools
from collections.abc import Sequence
from typing import Protocol

import torch
import torch.distributed as dist
from torch import nn

from benchmarks.peers import gpt

SCHEDULES = {
    "gpipe": "GPipe",
    "1f1b": "1F1B",
    "interleaved": "Interleaved1F1B",
    "interleaved_zb": "InterleavedZeroBubble",
    "zb_v": "ZBVZeroBubble",
}


class Layout(Protocol):
    parameters: list[nn.Parameter]

    def backward(
        self, inputs: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Fills the gradients for the global batch; returns its mean loss and gradient norm."""


def _gradient_norm(parameters: Sequence[nn.Parameter], tuned: bool) -> torch.Tensor:
    gradients = [p.grad for p in parameters if p.grad is not None]
    if tuned and gradients[0].is_cpu:
        # BLAS's dot product is faster than ATen's norm.
        return torch.stack([g.view(-1).dot(g.view(-1)) for g in gradients]).sum().sqrt()
    return nn.utils.get_total_norm(gradients)


class Replica:
    """The whole model on each rank: one process, or DDP when there is a process group."""

    def __init__(
        self, model: nn.Module, device: torch.device, *, tuned: bool, compiled: bool
    ) -> None:
        """`model` takes inputs and targets, and returns the loss."""
        self._tuned = tuned
        self._model = model.to(device)
        self.parameters = [p for p in self._model.parameters() if p.requires_grad]
        if dist.is_initialized():
            self._model = nn.parallel.DistributedDataParallel(
                self._model, gradient_as_bucket_view=tuned
            )
        if compiled:
            self._model.compile()

    def backward(
        self, inputs: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        loss = self._model(inputs.chunk(ranks)[rank], targets.chunk(ranks)[rank])
        loss.backward()
        loss = loss.detach() / ranks
        if ranks > 1:
            dist.all_reduce(loss)
        return loss, _gradient_norm(self.parameters, self._tuned)


class Pipeline:
    """torch.distributed.pipelining, with `partition[i]` layers in stage i."""

    def __init__(
        self,
        config: gpt.Config,
        device: torch.device,
        *,
        schedule: str,
        partition: Sequence[int],
        microbatches: int,
        tuned: bool,
        compiled: bool,
    ) -> None:
        from torch.distributed import pipelining
        from torch.distributed.pipelining import schedules

        rank, ranks = dist.get_rank(), dist.get_world_size()
        owners = [stage % ranks for stage in range(len(partition))]
        if schedule == "zb_v":
            owners = [*range(ranks), *reversed(range(ranks))]
        self._first, self._last = rank == owners[0], rank == owners[-1]
        self._tuned = tuned
        self._device = device
        self._table = gpt.token_table(config) if self._first or self._last else None
        # A V schedule puts both ends on one rank, which then holds the tied weight once.
        self._exchanges_table = owners[0] != owners[-1] and self._table is not None
        self._ends = dist.new_group([owners[0], owners[-1]]) if ranks > 2 and owners[-1] else None

        bounds = [0, *itertools.accumulate(partition)]
        modules = {
            stage: gpt.Stage(config, range(bounds[stage], bounds[stage + 1]), self._table)
            for stage, owner in enumerate(owners)
            if owner == rank
        }
        self.parameters = list(nn.ModuleList(modules.values()).to(device).parameters())
        self._counted = [p for p in self.parameters if self._first or p is not self._table]

        # Scaling the loss spares the schedule a pass over the gradients, which would also divide
        # a weight that two stages of one rank share twice.
        self._loss_scale = 1 / microbatches

        def loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return gpt.cross_entropy(logits, targets) * self._loss_scale

        if compiled:
            for module in modules.values():
                module.compile()
        stages = [
            pipelining.PipelineStage(module, stage, len(partition), device)
            for stage, module in modules.items()
        ]
        kind = schedules.get_schedule_class(SCHEDULES[schedule])
        self._schedule = kind(
            stages[0] if issubclass(kind, schedules.PipelineScheduleSingle) else stages,
            microbatches,
            loss_fn=torch.compile(loss) if compiled else loss,
            scale_grads=False,
        )

    def backward(
        self, inputs: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        losses: list[torch.Tensor] = []
        self._schedule.step(
            *([inputs] if self._first else []),
            target=targets if self._last else None,
            losses=losses,
            return_outputs=False,
        )
        if self._exchanges_table:
            assert self._table is not None
            dist.all_reduce(self._table.grad, group=self._ends)
        totals = torch.zeros(2, device=self._device)
        if self._last:
            totals[0] = torch.stack(losses).detach().mean() / self._loss_scale
        totals[1] = _gradient_norm(self._counted, self._tuned).square()
        dist.all_reduce(totals)
        return totals[0], totals[1].sqrt()
