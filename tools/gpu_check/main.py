"""Checks Baton on this machine's GPU. It fails where there is none.

parts:
  tests      the C++ tests, on CUDA
  transfers  NCCL between two ranks, even on one GPU; pipelines and replicas against one process
  full       the speed and memory of //lm:train on a Llama of 1.07B weights, beside PyTorch
  lora       the same with LoRA
"""

import argparse
import functools
import json
import os
import pathlib
import re
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence

from tools.gpu_check import device_tests, machine, speed, transfers
from tools.gpu_check.part import Part

_PARTS = ("tests", "transfers", "full", "lora")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all, in that order")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses at a small size"
    )
    parser.add_argument(
        "--out", type=pathlib.Path, default="gpu_results", help="default: %(default)s"
    )
    parser.add_argument(
        "--minutes", type=float, default=9, help="the limit for each part; default: %(default)s"
    )
    parser.add_argument(
        "--filter", default="", metavar="REGEX", help="the batches of tests to run; default: all"
    )
    parser.add_argument("--batch", type=int, help="the benchmark's samples per step; default: 4")
    parser.add_argument(
        "--peak_tflops",
        type=float,
        help="the GPU's bf16 rate; default: a large product's, measured",
    )
    flags = parser.parse_args(arguments)
    for name in flags.parts:
        if name not in _PARTS:
            parser.error(f"there is no part '{name}'; choose from {', '.join(_PARTS)}")
    for name in ("minutes", "batch", "peak_tflops"):
        if getattr(flags, name) is not None and not getattr(flags, name) > 0:
            parser.error(f"--{name} must be positive")
    try:
        re.compile(flags.filter)
    except re.error as error:
        parser.error(f"--filter: {error}")
    return flags


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parse(arguments)
    bundle = pathlib.Path(os.environ["BATON_BUNDLE"])
    try:
        found = machine.examine(bundle, flags.device)
        flags.out.mkdir(parents=True, exist_ok=True)
        setting = json.loads((bundle / "build.json").read_text())
        setting |= {"gpus": [gpu.name for gpu in found.gpus], "cores": found.cores}
        (flags.out / "machine.json").write_text(json.dumps(setting) + "\n")
    except (machine.UnfitError, OSError) as error:
        print(f"run: {error}", file=sys.stderr)
        return 1
    os.environ.update(found.environment())

    done: list[Part] = []

    def stop(number: int, _frame: object) -> None:
        # The commands have sessions of their own, and would otherwise keep the GPU.
        for part in done:
            part.stop()
        sys.exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    with tempfile.TemporaryDirectory(prefix="baton-gpu-") as scratch:
        benchmark = functools.partial(
            speed.run,
            batch=flags.batch,
            peak_tflops=flags.peak_tflops,
            scratch=pathlib.Path(scratch),
        )
        bodies: dict[str, Callable[[Part, machine.Machine], None]] = {
            "tests": functools.partial(device_tests.run, pattern=flags.filter),
            "transfers": transfers.run,
            "full": functools.partial(benchmark, lora=False),
            "lora": functools.partial(benchmark, lora=True),
        }
        for name in flags.parts or _PARTS:
            done.append(Part(name, flags.out, 60 * flags.minutes))
            bodies[name](done[-1], found)

    where = f"on {found.gpus[0].name}" if found.gpus else "in a rehearsal, which used no GPU"
    for part in done:
        print(f"{part.name}: {part.passed} passed, {part.failed} failed {where}")
    print(f"The results are in {flags.out}")
    return 0 if all(part.passed and not part.failed for part in done) else 1


if __name__ == "__main__":
    sys.exit(main())
