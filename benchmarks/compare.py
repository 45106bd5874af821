"""Trains the same model with Baton and with Python PyTorch, in turn, and prints how they compare.

  ./bazelw run //benchmarks:compare
  ./bazelw run //benchmarks:compare -- --suite=all --svg=speed.svg
  ./bazelw run //benchmarks:compare -- --suite=single --workloads=smol,smol_lora --precision=bf16

Run it on an idle machine. Memory is the host's, also with --device=cuda.
"""

import argparse
import dataclasses
import json
import os
import pathlib
import signal
import sys
import tempfile
from collections.abc import Callable, Collection
from typing import Any

from benchmarks import contenders, report
from benchmarks.contest import Contest
from benchmarks.measure import JobError
from benchmarks.runner import Runner
from benchmarks.workloads import WORKLOADS, Exported, Llama


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(known)}")
        return names

    return parse


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compare", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--suite", choices=contenders.SUITES, default="pipeline", help="default: pipeline")
    add(
        "--workloads",
        type=_names(WORKLOADS),
        default="small,distil",
        help=f"some of {', '.join(WORKLOADS)}; default: small,distil",
    )
    add(
        "--contenders",
        type=_names(contenders.CONTENDERS),
        help=f"instead of a suite, repeat each of some of {', '.join(contenders.CONTENDERS)}",
    )
    add("--exhaustive", action="store_true", help="with --suite=all, try compiled pipelines too")
    add("--runs", type=_positive, default=3, help="runs behind each median; default: 3")
    add("--steps", type=_positive, help="timed steps after the first; default: the workload's")
    add("--cores", type=_positive, default=2, help="cores that everything runs on; default: 2")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--precision", choices=("fp32", "bf16"), default="fp32")
    add("--timeout", type=_positive, default=600, help="seconds for one run; default: 600")
    add("--json", action="store_true", help="print JSON, and the table to stderr")
    add("--svg", metavar="FILE", help="write a bar chart")
    flags = parser.parse_args()

    available = len(os.sched_getaffinity(0))
    if flags.cores % 2 or flags.cores > available:
        parser.error(f"--cores must be even, and this process may use {available}")
    if flags.svg:
        flags.svg = pathlib.Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), flags.svg)
        if flags.svg.is_dir() or not os.access(flags.svg.parent, os.W_OK):
            parser.error(f"--svg: cannot write {str(flags.svg)!r}")
    flags.trainer = os.environ.get("BATON_TRAIN", "")
    if any(each.baton for each in _comparisons(flags)) and not os.access(flags.trainer, os.X_OK):
        parser.error("run this through Bazel, or set BATON_TRAIN to //lm:train's path")
    return flags


def _comparisons(flags: argparse.Namespace) -> list[contenders.Comparison]:
    if flags.contenders:
        ours: list[tuple[str, ...]] = [(n,) for n in flags.contenders if n.startswith("baton")]
        theirs: list[tuple[str, ...]] = [(n,) for n in flags.contenders if (n,) not in ours]
        return [
            contenders.Comparison("as chosen", baton, python)
            for baton in ours or [()]
            for python in theirs or [()]
        ]
    skipped = () if flags.exhaustive else contenders.EXHAUSTIVE_ONLY
    return [
        dataclasses.replace(each, python=tuple(n for n in each.python if n not in skipped))
        for each in contenders.SUITES[flags.suite]
    ]


def _compare(flags: argparse.Namespace, scratch: pathlib.Path) -> int:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: flags.cores])
    runner = Runner(
        flags.trainer, flags.cores, flags.device, flags.precision, flags.timeout, scratch
    )
    print("measuring the matrix-multiply limit", file=sys.stderr)
    before = runner.matmul_flops()
    contests = []
    for name in flags.workloads:
        workload = dataclasses.replace(WORKLOADS[name], steps=flags.steps or WORKLOADS[name].steps)
        contest = Contest(name, workload, runner.run)
        contest.compare_speed(contenders.for_workload(_comparisons(flags), workload), flags.runs)
        if flags.suite == "all" and not isinstance(workload, Llama | Exported):
            contest.compare_memory_on_same_split()
        else:
            contest.compare_memory_of_winners()
        contests.append(contest)
    # A limit that was measured in a slow moment would flatter everyone.
    flops = {name: max(rate, before[name]) for name, rate in runner.matmul_flops().items()}

    results: dict[str, Any] = {
        "device": flags.device,
        "precision": flags.precision,
        "cores": flags.cores,
        "matmul_flops": flops,
        "workloads": {each.name: report.summarize(each, max(flops.values())) for each in contests},
    }
    print(report.table(results), file=sys.stderr if flags.json else sys.stdout)
    if flags.json:
        print(json.dumps(results))
    if flags.svg:
        flags.svg.write_text(report.svg(results))
    return int(any(entry.error for each in contests for entry in each.entries.values()))


def main() -> int:
    flags = _parse()
    # Jobs have sessions of their own; unwinding is what stops them.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        with tempfile.TemporaryDirectory(prefix="baton-models-") as scratch:
            return _compare(flags, pathlib.Path(scratch))
    except (JobError, OSError) as error:
        print(f"compare: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
