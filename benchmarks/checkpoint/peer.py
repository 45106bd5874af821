"""The same sweep in Python, with torch.utils.checkpoint. Prints a line of JSON for each setting."""

import argparse
import functools
import json
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree, checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.peers import gpt

_EXPENSIVE = [
    torch.ops.aten.mm.default,
    torch.ops.aten.addmm.default,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default,
]
_FULL = functools.partial(checkpoint.checkpoint, use_reentrant=False)
_SELECTIVE = functools.partial(
    _FULL, context_fn=functools.partial(checkpoint.create_selective_checkpoint_contexts, _EXPENSIVE)
)


class Storages(TorchDispatchMode):
    """Sees every storage that an op returns. Hooks would miss the outputs that a policy keeps."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for leaf in _pytree.tree_leaves(result):
            if isinstance(leaf, torch.Tensor):
                self.sizes[StorageWeakRef(leaf.untyped_storage())] = leaf.untyped_storage().nbytes()
        return result


def saved_bytes(model: torch.nn.Module, forward: Callable[[], torch.Tensor]) -> int:
    with Storages() as storages:
        loss = forward()
    ignored = {StorageWeakRef(t.untyped_storage()) for t in (loss, *model.parameters())}
    return sum(n for ref, n in storages.sizes.items() if not ref.expired() and ref not in ignored)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("layers", "width", "context", "microbatch", "threads", "repeats"):
        parser.add_argument(f"--{name}", type=int, required=True)
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    config = gpt.Config(flags.layers, flags.width, flags.width // 64, 256, flags.context)
    model = gpt.Stage(config, range(flags.layers + 2), gpt.token_table(config))
    tokens, targets = torch.randint(256, (2, flags.microbatch, flags.context))

    def forward(wrap: Callable[..., torch.Tensor], blocks: int) -> torch.Tensor:
        x = tokens
        for index, layer in enumerate(model.layers):
            x = wrap(layer, x) if 1 <= index <= blocks else layer(x)
        return gpt.cross_entropy(x, targets)

    settings = {
        "none": functools.partial(forward, _FULL, 0),
        "selective": functools.partial(forward, _SELECTIVE, flags.layers),
        "full": functools.partial(forward, _FULL, flags.layers),
    }
    for blocks in (flags.layers // 3, 2 * flags.layers // 3):
        settings[f"{blocks} blocks"] = functools.partial(forward, _FULL, blocks)
    seconds = dict.fromkeys(settings, float("inf"))
    for _ in range(flags.repeats):
        for name, run in settings.items():
            model.zero_grad()
            start = time.perf_counter()
            run().backward()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    for name, run in settings.items():
        size = saved_bytes(model, run)
        print(json.dumps({"setting": name, "seconds": seconds[name], "saved_bytes": size}))


if __name__ == "__main__":
    main()
