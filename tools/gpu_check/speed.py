"""Trains a random Llama on one GPU in bf16, with //lm:train and eager and compiled PyTorch."""

import contextlib
import dataclasses
import functools
import importlib.util
import math
import os
import pathlib
from collections.abc import Iterator

from benchmarks import contenders, gpu_memory, runner, workloads
from benchmarks.measure import Measurement
from tools.gpu_check.machine import Machine
from tools.gpu_check.part import CheckError, Figures, Part

_ON_GPU = workloads.LLAMA_1B
_ON_CPU = dataclasses.replace(
    _ON_GPU, layers=2, width=64, heads=4, kv_heads=2, inner=128, vocab=512, context=32
)
_LORA_RANK = 8

# The slowest to start comes last, so that running out of time loses only its figures.
_CONTENDERS = {
    "eager": contenders.CONTENDERS["python_single_tuned"],
    "baton": contenders.CONTENDERS["baton_single"],
    "compiled": contenders.CONTENDERS["python_single_compiled"],
}


@contextlib.contextmanager
def _only_the_first_gpu() -> Iterator[None]:
    earlier = dict(os.environ)
    os.environ["CUDA_VISIBLE_DEVICES"] = earlier.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    try:
        yield
    finally:
        del os.environ["CUDA_VISIBLE_DEVICES"]
        os.environ.update(earlier)


def summarize(
    measured: Measurement, flops_per_token: int, peak_flops: float | None, eager: Figures | None
) -> Figures:
    """A contender's figures, less those that are unknown."""
    if measured.last_loss is None or not math.isfinite(measured.last_loss):
        raise CheckError(f"the last loss is {measured.last_loss}")
    flops = measured.tokens_per_second * flops_per_token
    figures = {
        "tokens_per_second": measured.tokens_per_second,
        "tflops": flops / 1e12,
        "share_of_peak": flops / peak_flops if peak_flops else None,
        "device_mib": measured.device_mib,
        "host_mib": measured.peak_mib,
        "first_step_seconds": measured.first_step_seconds,
        "last_loss": measured.last_loss,
    }
    for key, ratio in [("tokens_per_second", "speed_to_eager"), ("device_mib", "memory_to_eager")]:
        if eager and eager.get(key) and figures[key]:
            figures[ratio] = figures[key] / eager[key]
    return {key: value for key, value in figures.items() if value is not None}


def run(
    part: Part,
    machine: Machine,
    *,
    lora: bool,
    batch: int | None,
    peak_tflops: float | None,
    scratch: pathlib.Path,
) -> None:
    workload = _ON_GPU if machine.gpus else _ON_CPU
    workload = dataclasses.replace(
        workload, lora_rank=_LORA_RANK * lora, batch=batch or workload.batch
    )
    bench = runner.Runner(
        machine.program("train"), machine.cores, machine.device, "bf16", 0, scratch
    )
    gauge: gpu_memory.Gauge | None = None

    def settings() -> Figures:
        nonlocal gauge
        dataclasses.replace(bench, timeout=part.seconds_left()).model(workload)
        figures = {"gpu": machine.gpus[0].name if machine.gpus else "none"}
        if lora:
            figures["peer_lora"] = "PEFT" if importlib.util.find_spec("peft") else "plain modules"
        if machine.gpus:
            gauge = gpu_memory.Gauge(machine.gpus[0].uuid)
        return figures | dataclasses.asdict(workload)

    def find_peak() -> Figures:
        timed = dataclasses.replace(bench, timeout=part.seconds_left() / 2)
        measured = max(timed.matmul_flops().values()) / 1e12
        return {"matmul_tflops": measured, "peak_tflops": peak_tflops or measured}

    def race(name: str, peak: Figures | None, eager: Figures | None) -> Figures:
        # A contender that hangs leaves time for those after it.
        seconds = part.seconds_left() * (1 if name == "compiled" else 0.5)
        timed = dataclasses.replace(bench, timeout=seconds, device_memory=gauge)
        measured, _ = timed.run(_CONTENDERS[name], workload)
        peak_flops = peak["peak_tflops"] * 1e12 if peak else None
        return summarize(measured, sum(workload.layer_flops()), peak_flops, eager)

    with _only_the_first_gpu():
        part.check("settings", settings)
        peak = part.check("peak", find_peak)
        results: dict[str, Figures | None] = {}
        for name in _CONTENDERS:
            results[name] = part.check(
                name, functools.partial(race, name, peak, results.get("eager"))
            )
