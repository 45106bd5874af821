"""Draws one measured step of a pipeline of 2 above what the simulator predicted for it.

  ./bazelw run //benchmarks:timeline -- timeline.svg

Run it on an idle machine. It shows the median step, and prints how each rank spent it.
"""

import argparse
import dataclasses
import itertools
import json
import os
import pathlib
import re
import subprocess
import tempfile
from typing import Any

from benchmarks import contenders, runner
from benchmarks.workloads import WORKLOADS, Workload

_STEPS = 8
_COLOURS = {"F": "#2f6fbd", "B": "#2e7d4f", "I": "#17808a", "W": "#a8650f", "update": "#555555"}


@dataclasses.dataclass(frozen=True)
class Slice:
    rank: int
    kind: str  # A key of _COLOURS.
    start: float
    seconds: float


def _slices(path: pathlib.Path, rank_field: str, first_rank: int) -> list[Slice]:
    slices = []
    for event in json.loads(path.read_text())["traceEvents"]:
        match = re.fullmatch(r"\d+([FBIW])\d+|(update)", event["name"])
        if match and event["ph"] == "X":
            rank = event[rank_field] - first_rank
            slices.append(Slice(rank, match[1] or match[2], event["ts"] / 1e6, event["dur"] / 1e6))
    return slices


def median_step(trace: list[Slice]) -> list[Slice]:
    """Leaves out the first step, and moves the chosen one to time 0."""
    steps: dict[int, list[Slice]] = {}
    done: dict[int, int] = {}
    for each in sorted(trace, key=lambda each: each.start):
        steps.setdefault(done.setdefault(each.rank, 0), []).append(each)
        done[each.rank] += each.kind == "update"
    later = sorted(itertools.islice(steps.values(), 1, None), key=lambda s: _end(s) - s[0].start)
    step = later[len(later) // 2]
    return [dataclasses.replace(each, start=each.start - step[0].start) for each in step]


def _end(slices: list[Slice]) -> float:
    return max(each.start + each.seconds for each in slices)


def _run(
    workload: Workload, folder: pathlib.Path
) -> tuple[dict[str, Any], list[Slice], list[Slice]]:
    """Returns the plan, and the measured and the simulated step."""
    pipeline = contenders.Baton(pipeline=2)
    flags = runner.prepare(workload, _STEPS, folder) + runner.BATON_FLAGS + pipeline.flags(workload)
    subprocess.run([os.environ["BATON_TRAIN"], *flags, "--trace"], check=True)
    run = folder / "run"
    # The same profile gives the same plan as the trainer's.
    subprocess.run(
        [os.environ["BATON_PLAN"], f"--profile={run}/profile.json", "--ranks=2"]
        + [f"--microbatches={contenders.MICROBATCHES}", f"--trace={folder}/simulated.json"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return (
        json.loads((run / "plan.json").read_text()),
        median_step(_slices(run / "trace.json", "pid", 0)),
        _slices(folder / "simulated.json", "tid", 1),
    )


def _panel(title: str, slices: list[Slice], top: int, scale: float) -> list[str]:
    shapes = [f'<text x="8" y="{top + 14}">{title}</text>']
    for rank in sorted({each.rank for each in slices}):
        shapes.append(f'<text x="8" y="{top + 35 + 22 * rank}">rank {rank}</text>')
    shapes += (
        f'<rect x="{60 + each.start * scale:.1f}" y="{top + 20 + 22 * each.rank}" height="20" '
        f'width="{max(each.seconds * scale - 0.5, 0.3):.1f}" fill="{_COLOURS[each.kind]}"/>'
        for each in slices
    )
    return shapes


def main() -> None:
    parser = argparse.ArgumentParser(prog="timeline", description=__doc__)
    parser.add_argument("svg", help="the image to write")
    path = pathlib.Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), parser.parse_args().svg)
    shapes = []
    for index, name in enumerate(("small", "distil")):
        with tempfile.TemporaryDirectory(prefix="baton-timeline-") as folder:
            plan, measured, simulated = _run(WORKLOADS[name], pathlib.Path(folder))
        scale = 830 / max(_end(measured), _end(simulated))
        title = f"{name}, {plan['schedule']} on {plan['partition']}"
        shapes += _panel(f"{title}: measured, {_end(measured):.2f} s", measured, 150 * index, scale)
        shapes += _panel(
            f"simulated, {_end(simulated):.2f} s before the update",
            simulated,
            150 * index + 66,
            scale,
        )
        print(
            f"{title}: measured {_end(measured):.2f} s, predicted {plan['predicted_seconds']:.2f} s"
        )
        for rank in range(2):
            busy = sum(each.seconds for each in measured if each.rank == rank)
            print(f"  rank {rank} computes for {busy / _end(measured):.0%} of the step")
    for index, (kind, colour) in enumerate(_COLOURS.items()):
        shapes.append(
            f'<rect x="{60 + 50 * index}" y="296" width="12" height="12" fill="{colour}"/>'
        )
        shapes.append(f'<text x="{76 + 50 * index}" y="307">{kind}</text>')
    header = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="320" font-family="sans-serif" '
        'font-size="13"><rect width="100%" height="100%" fill="white"/>'
    )
    path.write_text("\n".join([header, *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
