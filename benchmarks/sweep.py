"""Holds --layout=auto to a sweep of the layouts that it chooses among, on two ranks.

  ./bazelw run //benchmarks:sweep -- small distil smol_lora

Every layout runs once. The three fastest and the chosen one then run in turn, several times. Run
it on an idle machine.
"""

import argparse
import dataclasses
import os
import pathlib
import statistics
import sys
import tempfile

from benchmarks import contenders
from benchmarks.runner import Runner
from benchmarks.workloads import WORKLOADS, Exported, Workload

RANKS = 2
FINALISTS = 3


@dataclasses.dataclass(frozen=True)
class Layout(contenders.Baton):
    data_parallel: int = RANKS  # Only `ranks` reads it.
    text: str = ""

    def flags(self, workload: Workload) -> list[str]:
        return [f"--ranks={RANKS}", *self.text.split()]


def layouts(batch: int) -> list[str]:
    grids: dict[str, tuple[int, ...]] = {"--tensor_parallel=2": (1, 2, 4)}
    for shard in ("none", "optimizer", "gradients", "parameters"):
        grids[f"--shard={shard}"] = (2, 4)
    for schedule in ("1f1b", "interleaved", "zb_h1", "zb_v"):
        grids[f"--pipeline=2 --schedule={schedule}"] = (2, 4, 8)
    return [
        f"--layout=manual {grid} --microbatch={batch // count}"
        for grid, counts in grids.items()
        for count in counts
        if count <= batch
    ]


def sweep(runner: Runner, name: str, runs: int) -> str:
    """Returns the workload's row of the table."""
    workload = WORKLOADS[name]

    def speed(text: str) -> float:
        result, _ = runner.run(Layout(text=text), workload)
        print(f"{name}: {result.tokens_per_second:,.0f} tokens/s with {text}", file=sys.stderr)
        return result.tokens_per_second

    finalists = sorted(layouts(workload.batch), key=speed)[-FINALISTS:]
    first, plan = runner.run(Layout(text="--layout=auto"), workload)
    assert plan is not None and first.peak_mib is not None
    chosen = plan["chosen"]["flags"]
    speeds: dict[str, list[float]] = {
        text: [] for text in [*finalists, f"--layout=manual {chosen}"]
    }
    for _ in range(runs):
        for text, measured in speeds.items():
            measured.append(speed(text))
    medians = {text: statistics.median(measured) for text, measured in speeds.items()}
    best = max(medians, key=medians.__getitem__)
    ours = medians[f"--layout=manual {chosen}"]
    cells = [f"`{name}`", f"`{chosen}`", f"`{best}`", f"{ours / medians[best]:.2f}"]
    cells += [f"{plan['predicted_bytes'] >> 20:,}", f"{first.peak_mib:,.0f}"]
    cells += [f"{plan['predicted_seconds']:.2f}", f"{workload.batch * workload.context / ours:.2f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [name for name, each in WORKLOADS.items() if not isinstance(each, Exported)]
    parser.add_argument("workloads", nargs="+", choices=known)
    parser.add_argument("--runs", type=int, default=3, help="runs behind each median; default: 3")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    flags = parser.parse_args()
    print("| Workload | Chosen | Best | Speed ratio | Predicted MiB | Peak | Predicted s | Step |")
    with tempfile.TemporaryDirectory(prefix="baton-models-") as scratch:
        trainer = os.environ["BATON_TRAIN"]
        runner = Runner(trainer, RANKS, "cpu", flags.precision, 600, pathlib.Path(scratch))
        for name in flags.workloads:
            print(sweep(runner, name, flags.runs), flush=True)


if __name__ == "__main__":
    main()
