"""A model under PyTorch's `fully_shard`, the peer of Baton's --shard=parameters.

The peer is given what a careful user would give it: a group for each block, prefetching in the
forward pass, and plain local tensors for the optimizer, which spares it DTensor's dispatch. The
root group, with the tied table, stays gathered from forward to backward, as is the default.
"""

import itertools

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import device_mesh, fsdp
from torch.distributed.tensor import DTensor


def _local(tensor: torch.Tensor | None) -> torch.Tensor:
    assert isinstance(tensor, DTensor)
    return tensor.to_local()


class FullyShard:
    """A `layouts.Layout` in which each rank has some rows of every parameter, and of the batch."""

    def __init__(self, model: nn.Module, device: torch.device, *, compiled: bool) -> None:
        """`model` takes inputs and targets, and returns the loss."""
        mesh = device_mesh.init_device_mesh(device.type, (dist.get_world_size(),))
        kinds = ("Block", "LlamaDecoderLayer")
        blocks = [module for module in model.modules() if type(module).__name__ in kinds]
        groups = [fsdp.fully_shard(block, mesh=mesh) for block in blocks]
        for group, following in itertools.pairwise(groups):
            group.set_modules_to_forward_prefetch([following])
        if compiled:
            for block in blocks:
                block.compile()
        fsdp.fully_shard(model, mesh=mesh)
        self._model = model
        self._sharded = [p for p in model.parameters() if p.requires_grad]
        self.parameters = [nn.Parameter(_local(p.detach())) for p in self._sharded]

    def backward(
        self, inputs: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rank, ranks = dist.get_rank(), dist.get_world_size()
        loss = self._model(inputs.chunk(ranks)[rank], targets.chunk(ranks)[rank])
        loss.backward()
        totals = torch.zeros(2, device=inputs.device)
        totals[0] = loss.detach() / ranks
        for own, parameter in zip(self.parameters, self._sharded, strict=True):
            # The first forward pass gives a shard that needs padding other memory.
            own.data = _local(parameter.detach())
            own.grad, parameter.grad = _local(parameter.grad), None
            totals[1] += own.grad.view(-1).dot(own.grad.view(-1))
        dist.all_reduce(totals)
        return totals[0], totals[1].sqrt()
