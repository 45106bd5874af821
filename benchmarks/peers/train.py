"""Trains GPT-2 or a Llama with Python PyTorch, as the peer of //lm:train.

Each process is one rank, named by RANK and WORLD_SIZE as under torchrun. Rank 0 writes
metrics.jsonl in --out, with the keys that Baton writes.
"""

import argparse
import json
import os
import pathlib
import time
from collections.abc import Iterator, Sequence

import numpy
import torch
import torch.distributed as dist

from benchmarks.peers import gpt, layouts
from benchmarks.peers.adamw import ClippedAdamW


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a .bin of little-endian uint16 tokens")
    parser.add_argument("--out", required=True, type=pathlib.Path)
    for size in ("layers", "width", "heads", "vocab", "context", "batch", "steps"):
        parser.add_argument(f"--{size}", required=True, type=int)
    parser.add_argument("--init", type=pathlib.Path, help="a Llama's folder, in place of GPT-2")
    parser.add_argument("--lora_rank", type=int, default=0, help="with --init")
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--clip", type=float, default=1.0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--rendezvous", default="env://", help="init_process_group's init_method")
    parser.add_argument(
        "--schedule", choices=layouts.SCHEDULES, help="run a pipeline; without it, several are DDP"
    )
    parser.add_argument(
        "--partition",
        type=lambda text: [int(count) for count in text.split(",")],
        help="layers per stage, counting the embedding and the head",
    )
    parser.add_argument("--microbatches", type=int, default=8, help="of a pipeline")
    parser.add_argument(
        "--tuned", action="store_true", help="fused AdamW and clipping, gradients as bucket views"
    )
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--fully_shard", action="store_true", help="FSDP2 in place of DDP")
    parser.add_argument("--tensor_parallel", action="store_true", help="use parallelize_module")
    flags = parser.parse_args(arguments)
    if flags.schedule and sum(flags.partition or []) != flags.layers + 2:
        parser.error(f"--partition must add up to {flags.layers + 2}")
    if (flags.schedule or flags.tensor_parallel) and flags.init:
        parser.error("only GPT-2 is cut into stages, or split over tensor ranks")
    if bool(flags.schedule) + flags.fully_shard + flags.tensor_parallel > 1:
        parser.error("give only one of --schedule, --fully_shard and --tensor_parallel")
    if flags.compile and flags.schedule in ("interleaved_zb", "zb_v"):
        parser.error("PyTorch cannot split the backward pass of a compiled stage")
    return flags


def _device(flags: argparse.Namespace) -> torch.device:
    if flags.device == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise SystemExit("--device=cuda: this PyTorch finds no GPU")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())


def _whole_model(flags: argparse.Namespace, config: gpt.Config) -> torch.nn.Module:
    if not flags.init:
        return gpt.Stage(config, range(config.layers + 2), gpt.token_table(config))
    # Imported on use, so that `transformers` does not add to GPT-2's memory and start.
    from benchmarks.peers import llama

    return llama.Llama(flags.init, lora_rank=flags.lora_rank, bf16=config.bf16)


def train(flags: argparse.Namespace) -> Iterator[dict[str, float]]:
    """Yields each step's metrics. Uses the default process group, if there is one."""
    device = _device(flags)
    config = gpt.Config(
        flags.layers,
        flags.width,
        flags.heads,
        flags.vocab,
        flags.context,
        flags.precision == "bf16",
    )
    layout: layouts.Layout
    if flags.schedule:
        layout = layouts.Pipeline(
            config,
            device,
            schedule=flags.schedule,
            partition=flags.partition,
            microbatches=flags.microbatches,
            tuned=flags.tuned,
            compiled=flags.compile,
        )
    elif flags.fully_shard:
        # These two are imported on use, so that DTensor does not add to the others' memory.
        from benchmarks.peers import sharded

        layout = sharded.FullyShard(_whole_model(flags, config), device, compiled=flags.compile)
    elif flags.tensor_parallel:
        from benchmarks.peers import tensor_parallel

        layout = tensor_parallel.TensorParallel(config, device, compiled=flags.compile)
    else:
        layout = layouts.Replica(
            _whole_model(flags, config), device, tuned=flags.tuned, compiled=flags.compile
        )
    optimizer = ClippedAdamW(layout.parameters, lr=flags.lr, clip=flags.clip, tuned=flags.tuned)
    data = torch.from_numpy(numpy.fromfile(flags.data, "<u2").astype(numpy.int64)).to(device)
    tokens = flags.batch * flags.context
    for step in range(flags.steps):
        start = time.perf_counter()
        window = data[step * tokens : (step + 1) * tokens + 1]
        loss, norm = layout.backward(
            window[:-1].view(flags.batch, -1), window[1:].view(flags.batch, -1)
        )
        optimizer.step(norm)
        yield {
            "step": step + 1,
            "loss": loss.item(),  # On a GPU this also waits for the step.
            "grad_norm": norm.item(),
            "tokens": tokens,
            "seconds": time.perf_counter() - start,
            "time": time.time(),
        }


def main() -> None:
    flags = parse()
    torch.set_num_threads(flags.threads)
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    if (
        flags.batch % (flags.microbatches if flags.schedule else ranks)
        and not flags.tensor_parallel
    ):
        raise SystemExit("--batch must divide evenly among the microbatches or replicas")
    backend = "gloo"
    if flags.device == "cuda":
        torch.cuda.set_device(_device(flags))
        if torch.cuda.device_count() >= ranks:
            backend = "nccl"
        elif flags.schedule:
            raise SystemExit("torch.distributed.pipelining needs a GPU for each rank")
    if ranks > 1 or flags.schedule:
        dist.init_process_group(backend, flags.rendezvous, rank=rank, world_size=ranks)
    flags.out.mkdir(parents=True, exist_ok=True)
    with open(flags.out / "metrics.jsonl" if rank == 0 else os.devnull, "w") as metrics:
        for line in train(flags):
            print(json.dumps(line), file=metrics, flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
