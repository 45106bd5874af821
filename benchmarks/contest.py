"""Runs one workload's contenders in turn, and reduces their runs to medians and ratios."""

import dataclasses
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from benchmarks import contenders
from benchmarks.measure import JobError, Measurement
from benchmarks.workloads import Workload

Run = Callable[[contenders.Contender, Workload], tuple[Measurement, dict[str, Any] | None]]


@dataclasses.dataclass
class Entry:
    contender: contenders.Contender
    runs: list[Measurement] = dataclasses.field(default_factory=list)
    plan: dict[str, Any] | None = None  # Of the first run.
    error: str | None = None

    def median(self, field: str) -> float | None:
        values = [value for run in self.runs if (value := getattr(run, field)) is not None]
        return float(statistics.median(values)) if values and not self.error else None


@dataclasses.dataclass(frozen=True)
class Ratio:
    title: str
    value: float | None  # Baton's figure over Python's; None if either is missing.
    baton: str | None
    python: str | None
    note: str = ""


class Contest:
    def __init__(self, name: str, workload: Workload, run: Run) -> None:
        self.name = name
        self.workload = workload
        self.entries: dict[str, Entry] = {}
        self.ratios: list[Ratio] = []
        self._run = run

    def compare_speed(self, comparisons: Sequence[contenders.Comparison], runs: int) -> None:
        """Tries every candidate once, then alternates each side's fastest until it has `runs`."""
        sides = [side for each in comparisons for side in (each.baton, each.python)]
        for name in dict.fromkeys(name for side in sides for name in side):
            self._run_once(name, contenders.CONTENDERS[name])
        for count in range(2, runs + 1):
            self._bring_winners_to(count, sides)
        for each in comparisons:
            if not (each.baton and each.python):
                continue
            baton, python = self._fastest(each.baton), self._fastest(each.python)
            failed = [name for name in each.baton + each.python if self.entries[name].error]
            note = f"without {', '.join(failed)}, which failed" if failed else ""
            self._add_ratio(f"speed: {each.title}", "tokens_per_second", baton, python, note)

    def compare_memory_of_winners(self) -> None:
        """Adds the memory ratio of each pair whose speed was compared, each on its own split."""
        for ratio in list(self.ratios):
            title = ratio.title.replace("speed:", "memory:", 1)
            self._add_ratio(title, "peak_mib", ratio.baton, ratio.python, "each in its own layout")

    def compare_memory_on_same_split(self) -> None:
        """Sets Baton's pipeline against Python's on Baton's plan, with either malloc setting."""
        baton = self.entries.get("baton_pipeline")
        if baton is None or baton.error or baton.plan is None:
            return
        tuned, note = contenders.on_same_split(baton.plan, self.workload)
        for kind, peer in (("tuned", tuned), ("untuned", dataclasses.replace(tuned, tuned=False))):
            flags = peer.flags(self.workload)
            same = (n for n, e in self.entries.items() if e.contender.flags(self.workload) == flags)
            name = next(same, f"python_same_split_{kind}")
            if name not in self.entries:
                self._run_once(name, peer)
            title = f"memory: pipeline / {kind} on the same split"
            self._add_ratio(title, "peak_mib", "baton_pipeline", name, note)

    def _bring_winners_to(self, count: int, sides: Sequence[Sequence[str]]) -> None:
        # A lucky first run can lose its lead, and the new leader then needs its runs too.
        while behind := [
            name
            for name in dict.fromkeys(map(self._fastest, sides))
            if name and len(self.entries[name].runs) < count
        ]:
            for name in behind:
                self._run_once(name, self.entries[name].contender)

    def _fastest(self, names: Iterable[str]) -> str | None:
        speeds = {n: speed for n in names if (speed := self.entries[n].median("tokens_per_second"))}
        return max(speeds, key=speeds.__getitem__, default=None)

    def _add_ratio(
        self, title: str, field: str, baton: str | None, python: str | None, note: str
    ) -> None:
        ours, theirs = (self.entries[n].median(field) if n else None for n in (baton, python))
        value = ours / theirs if ours and theirs else None
        self.ratios.append(Ratio(title, value, baton, python, note))

    def _run_once(self, name: str, contender: contenders.Contender) -> None:
        entry = self.entries.setdefault(name, Entry(contender))
        label = f"{self.name}: {name}, run {len(entry.runs) + 1}: "
        print(label, end="", file=sys.stderr, flush=True)
        try:
            result, plan = self._run(contender, self.workload)
        except JobError as error:
            entry.error = str(error)
            print(f"failed: {error}", file=sys.stderr)
            return
        entry.runs.append(result)
        entry.plan = entry.plan or plan
        print(f"{result.tokens_per_second:,.1f} tokens/s", file=sys.stderr)
