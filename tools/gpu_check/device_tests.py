"""Runs the bundle's C++ tests, a few cases to a process, so that a hang or a crash costs few."""

import concurrent.futures
import functools
import os
import pathlib
import re
import tempfile
from collections.abc import Sequence

from benchmarks.measure import Command
from tools.gpu_check.machine import Machine
from tools.gpu_check.part import CheckError, Figures, Part

_CASES_PER_BATCH = 8
_BATCH_SECONDS = 240
# A case starts up to four ranks, each with a CUDA context.
_CORES_PER_BATCH = 3


def _run(part: Part, program: pathlib.Path, log: str, flag: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        environment = dict(os.environ, TEST_TMPDIR=scratch, BATON_CACHE=f"{scratch}/cache")
        command = Command([str(program), flag, "--gtest_color=no"], environment)
        return part.run(f"{program.name}.{log}", [command], _BATCH_SECONDS)


def _cases(output: str, verdict: str) -> list[str]:
    return re.findall(rf"\[ +{verdict} \] (\S+).* \(\d+ ms\)$", output, re.MULTILINE)


def batches(listing: str) -> dict[str, Sequence[str]]:
    """Divides the cases that --gtest_list_tests printed into named batches, each of one suite."""
    found: dict[str, Sequence[str]] = {}
    for suite, lines in re.findall(r"^(\S+)\.(?: +#.*)?\n((?:  .*\n)+)", listing, re.MULTILINE):
        cases = [f"{suite}.{line.split()[0]}" for line in lines.splitlines()]
        for i in range(0, len(cases), _CASES_PER_BATCH):
            name = f"{suite}.{i // _CASES_PER_BATCH + 1}" if i else suite
            found[name] = cases[i : i + _CASES_PER_BATCH]
    return found


def run(part: Part, machine: Machine, *, pattern: str = "") -> None:
    """Runs the batches in whose "PROGRAM BATCH" `pattern` is found."""
    work: list[tuple[pathlib.Path, str, Sequence[str]]] = []
    passed: dict[pathlib.Path, int] = {}

    def list_cases(program: pathlib.Path) -> Figures:
        found = batches(_run(part, program, "list", "--gtest_list_tests"))
        if not found:
            raise CheckError("it lists no tests")
        for name, cases in found.items():
            if re.search(pattern, f"{program.name} {name}"):
                work.append((program, name, cases))
                passed[program] = 0
        return {"listed": sum(map(len, found.values()))}

    def run_batch(program: pathlib.Path, name: str, cases: Sequence[str]) -> Figures:
        output = _run(part, program, name, f"--gtest_filter={':'.join(cases)}")
        ran, skipped = _cases(output, "OK"), _cases(output, "SKIPPED")
        if missing := sorted(set(cases) - {*ran, *skipped}):
            raise CheckError(f"it ended without finishing {', '.join(missing)}")
        return {"cases": len(ran)} | ({"skipped": skipped} if skipped else {})

    def check_batch(program: pathlib.Path, name: str, cases: Sequence[str]) -> int:
        body = functools.partial(run_batch, program, name, cases)
        figures = part.check(f"{program.name} {name}", body)
        return int(figures["cases"]) if figures else 0

    def count(program: pathlib.Path) -> Figures:
        # Some cases are for the simulated device alone, and some need a real GPU.
        if machine.gpus and not passed[program]:
            raise CheckError("no case passed on the GPU")
        return {"cases": passed[program]}

    def none_chosen() -> Figures:
        raise CheckError(f"no batch of tests matches '{pattern}'")

    for program in sorted((machine.bundle / "tests").iterdir()):
        part.check(f"{program.name} starts", functools.partial(list_cases, program))
    if not work:
        part.check("filter", none_chosen)
    workers = max(machine.cores // _CORES_PER_BATCH, 1)
    pool = concurrent.futures.ThreadPoolExecutor(workers)
    try:
        counts = [pool.submit(check_batch, *batch) for batch in work]
        # Only the main thread runs Python's signal handlers, and a signal need not wake it.
        while concurrent.futures.wait(counts, timeout=0.1).not_done:
            pass
    finally:
        pool.shutdown(cancel_futures=True)
    for (program, _, _), cases in zip(work, counts, strict=True):
        passed[program] += cases.result()
    for program in passed:
        part.check(f"{program.name} in all", functools.partial(count, program))
