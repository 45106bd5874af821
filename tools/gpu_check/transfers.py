"""Moves tensors between two ranks over NCCL, and holds each layout's training to one process's.

Each rank has a launcher of its own, as on two machines. NCCL refuses two ranks on one GPU only if
their hosts are the same, so with a single GPU each is given its own NCCL_HOSTID, and they talk
through sockets on loopback.
"""

import dataclasses
import functools
import json
import os
import pathlib
import tempfile
from collections.abc import Mapping, Sequence

from benchmarks import runner
from benchmarks.measure import Command
from benchmarks.workloads import Workload
from tools import ports
from tools.gpu_check.machine import Machine
from tools.gpu_check.part import CheckError, Figures, Part

# A microbatch's activations are 16 MiB. Small ones fit NCCL's buffers, and would hide a deadlock.
_ON_GPU = Workload(layers=4, width=512, heads=8, vocab=256, context=1024, batch=64, steps=4)
_ON_CPU = dataclasses.replace(_ON_GPU, width=32, heads=2, context=16, batch=16)
_MICROBATCHES = 8
_JOB_SECONDS = 120
_TOLERANCE = 1e-3

# Every kernel launch then waits for the device, which is what deadlocks a wrong order of transfers.
_BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1"}
_PIPELINE = "--pipeline=2 --data_parallel=1"
_REPLICAS = "--pipeline=1 --data_parallel=2"
_LAYOUTS: dict[str, tuple[str, Mapping[str, str]]] = {
    "1f1b": (f"{_PIPELINE} --schedule=1f1b --sample=4 --trace", {}),
    "replicas": (_REPLICAS, {}),
    "sharded_replicas": (f"{_REPLICAS} --shard_optimizer", {}),
    "sharded_gradients": (f"{_REPLICAS} --shard=gradients", {}),
    "sharded_parameters": (f"{_REPLICAS} --shard=parameters", {}),
    "tensor_parallel": ("--tensor_parallel=2 --data_parallel=1", {}),
    "auto": ("--layout=auto", {}),
    "zb_v": (f"{_PIPELINE} --schedule=zb_v", {}),
    "zb_v_blocking": (f"{_PIPELINE} --schedule=zb_v", _BLOCKING),
    "zb_h2_blocking": (f"{_PIPELINE} --schedule=zb_h2", _BLOCKING),
    "interleaved_blocking": (f"{_PIPELINE} --schedule=interleaved", _BLOCKING),
}

Curve = list[tuple[float, float]]  # Each step's loss and gradient norm.


def two_ranks(machine: Machine, command: Sequence[str], added: Mapping[str, str]) -> list[Command]:
    environment = dict(os.environ, NCCL_DEBUG="INFO", TORCH_CPP_LOG_LEVEL="WARNING", **added)
    environment["NCCL_SOCKET_IFNAME"] = "lo"
    launch = machine.program("launch")
    if len(machine.gpus) > 1:
        return [Command([launch, "--nproc=2", "--nolabel", "--", *command], environment)]
    port = ports.reserve()
    machines = ["--nnodes=2", "--master_addr=127.0.0.1", f"--master_port={port}", "--nolabel"]
    return [
        Command(
            [launch, *machines, f"--node_rank={rank}", "--", *command],
            environment | {"NCCL_HOSTID": f"baton-rank-{rank}", "NCCL_NET": "Socket"},
        )
        for rank in range(2)
    ]


def require_nccl(output: str) -> None:
    """Raises CheckError unless the output shows that NCCL joined two ranks, and was shut down."""
    if not any("nranks 2" in line and "Init COMPLETE" in line for line in output.splitlines()):
        raise CheckError("NCCL made no communicator of two ranks, so it carried nothing")
    if "destroy_process_group() was not called" in output:
        raise CheckError("an NCCL communicator was aborted, and not shut down")


def compare(curve: Curve, expected: Curve) -> Figures:
    """Raises CheckError unless each loss and gradient norm is close to the expected one."""
    if not curve or len(curve) != len(expected):
        raise CheckError(f"it logged {len(curve)} steps, and one process {len(expected)}")
    worst = 0.0
    for step, (ours, theirs) in enumerate(zip(curve, expected, strict=True), 1):
        for what, got, wanted in zip(("loss", "gradient norm"), ours, theirs, strict=True):
            difference = abs(got / wanted - 1)
            if not difference <= _TOLERANCE:  # Also catches NaN.
                raise CheckError(f"step {step}'s {what} is {got}, and {wanted} in one process")
            worst = max(worst, difference)
    return {"steps": len(curve), "largest_relative_difference": worst}


def _read_curve(metrics: pathlib.Path) -> Curve:
    lines = [json.loads(line) for line in metrics.read_text().splitlines()]
    # JSON's null stands for a number that is not finite.
    return [(float(line["loss"] or "nan"), float(line["grad_norm"] or "nan")) for line in lines]


def run(part: Part, machine: Machine) -> None:
    workload = _ON_GPU if machine.gpus else _ON_CPU

    def on_two_ranks(name: str, command: Sequence[str], added: Mapping[str, str]) -> str:
        output = part.run(name, two_ranks(machine, command, added), _JOB_SECONDS)
        if machine.gpus:
            require_nccl(output)
        return output

    def collectives() -> Figures:
        flags = [f"--device={machine.device}", f"--mib={64 if machine.gpus else 1}"]
        output = on_two_ranks("collectives", [machine.program("collectives"), *flags], {})
        start = output.find('{"all_reduce')
        if start < 0:
            raise CheckError("it printed no result")
        figures: Figures = json.JSONDecoder().raw_decode(output, start)[0]
        if machine.gpus and figures["backend"] != "nccl":
            raise CheckError(f"the tensors went over {figures['backend']}, and not NCCL")
        return figures

    def train(name: str, layout: str, added: Mapping[str, str] | None) -> Curve:
        """Trains on two ranks with `added` in their environment, or without it in one process."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = pathlib.Path(scratch)
            command = [machine.program("train"), *runner.prepare(workload, workload.steps, folder)]
            command += [*runner.BATON_FLAGS, f"--device={machine.device}", "--precision=fp32"]
            command += [f"--microbatch={workload.batch // _MICROBATCHES}", "--timeout=90s"]
            # At the full learning rate from the start, a wrong update shows in the next step.
            command += ["--warmup=0", "--lr=3e-4", "--layout=manual", *layout.split()]
            if added is None:
                part.run(name, [Command(command, os.environ)], _JOB_SECONDS)
            else:
                on_two_ranks(name, command, added)
            return _read_curve(folder / "run/metrics.jsonl")

    expected: Curve = []

    def alone() -> Figures:
        expected.extend(train("one_process", "--pipeline=1 --data_parallel=1", None))
        return {"last_loss": expected[-1][0]}

    def like_alone(name: str) -> Figures:
        return compare(train(name, *_LAYOUTS[name]), expected)

    part.check("collectives", collectives)
    part.check("one_process", alone)
    for name in _LAYOUTS:
        part.check(name, functools.partial(like_alone, name))
