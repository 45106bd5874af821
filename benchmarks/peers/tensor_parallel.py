"""GPT-2 under PyTorch's `parallelize_module`, split as Baton's --tensor_parallel splits it.

The peer is given what a careful user would give it: one fused projection, and so one all-reduce,
for the queries, keys and values; a split vocabulary with `loss_parallel`; blocks that are split as
they are built; and plain local tensors for the optimizer, which spares it DTensor's dispatch.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import device_mesh
from torch.distributed.tensor import DTensor, Replicate, parallel
from torch.nn import functional

from benchmarks.peers import gpt


def _split_block(block: gpt.Block, mesh: device_mesh.DeviceMesh) -> None:
    # Reorders the fused rows so that each rank's run holds its own queries, keys and values.
    for fused in (block.qkv.weight, block.qkv.bias):
        fused.data = fused.data.unflatten(0, (3, mesh.size(), -1)).transpose(0, 1).flatten(0, 2)
    block.heads //= mesh.size()
    plan = {
        "qkv": parallel.ColwiseParallel(),
        "projection": parallel.RowwiseParallel(),
        "up": parallel.ColwiseParallel(),
        "down": parallel.RowwiseParallel(),
    }
    parallel.parallelize_module(block, mesh, plan, src_data_rank=None)


class _Model(nn.Module):
    """`gpt.Stage`'s model and initial weights, with the tied table in modules that can be split."""

    def __init__(self, config: gpt.Config, mesh: device_mesh.DeviceMesh) -> None:
        super().__init__()
        self.bf16 = config.bf16
        table = gpt.token_table(config)
        self.positions = gpt.Stage(config, range(1), table).layers[0].get_parameter("positions")
        self.tokens = nn.Embedding(config.vocab, config.width, _weight=table)
        self.head = nn.Linear(config.width, config.vocab, bias=False, device="meta")
        self.head.weight = table
        plan = {
            "tokens": parallel.RowwiseParallel(input_layouts=Replicate()),
            "head": parallel.ColwiseParallel(use_local_output=False),
        }
        parallel.parallelize_module(self, mesh, plan, src_data_rank=None)
        self.head.weight = self.tokens.weight
        del table

        self.blocks = nn.Sequential()
        for index in range(1, config.layers + 1):
            block = gpt.Stage(config, range(index, index + 1), None).layers[0]
            assert isinstance(block, gpt.Block)
            _split_block(block, mesh)
            self.blocks.append(block)
        self.norm = nn.LayerNorm(config.width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=self.bf16):
            logits: torch.Tensor = self.head(
                self.norm(self.blocks(self.tokens(tokens) + self.positions)).flatten(0, 1)
            )
        return logits


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _is_split(parameter: torch.Tensor) -> bool:
    return isinstance(parameter, DTensor) and parameter.placements[0].is_shard()


class TensorParallel:
    """A `layouts.Layout` in which the ranks share every layer, and each sees the whole batch."""

    def __init__(self, config: gpt.Config, device: torch.device, *, compiled: bool) -> None:
        ranks = dist.get_world_size()
        if config.heads % ranks:
            raise SystemExit("parallelize_module needs the ranks to divide --heads")
        self._model = _Model(config, device_mesh.init_device_mesh(device.type, (ranks,))).to(device)
        if compiled:
            for block in self._model.blocks:
                block.compile()
        self._distributed = list(self._model.parameters())
        self.parameters = [nn.Parameter(_local(p.detach())) for p in self._distributed]

    def backward(
        self, inputs: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        with parallel.loss_parallel():
            loss = functional.cross_entropy(self._model(inputs).float(), targets.flatten())
            torch.autograd.backward(loss)
        square = torch.zeros((), device=inputs.device)
        for own, parameter in zip(self.parameters, self._distributed, strict=True):
            gradient, parameter.grad = parameter.grad, None
            assert gradient is not None
            if isinstance(gradient, DTensor) and isinstance(parameter, DTensor):
                gradient = gradient.redistribute(placements=parameter.placements)
            own.grad = _local(gradient).contiguous()
            if _is_split(parameter) or dist.get_rank() == 0:
                square += own.grad.view(-1).dot(own.grad.view(-1))
        dist.all_reduce(square)
        return _local(loss.detach()), square.sqrt()
