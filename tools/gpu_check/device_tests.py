"""Runs the bundle's C++ tests, each suite in its own process, so that a hang costs only one."""

import concurrent.futures
import functools
import os
import pathlib
import re
import tempfile

from benchmarks.measure import Command
from tools.gpu_check.machine import Machine
from tools.gpu_check.part import CheckError, Figures, Part

_SUITE_SECONDS = 400
# A suite starts up to four ranks, each with a CUDA context.
_CORES_PER_SUITE = 3


def _run(part: Part, program: pathlib.Path, log: str, flag: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        environment = dict(os.environ, TEST_TMPDIR=scratch, BATON_CACHE=f"{scratch}/cache")
        command = Command([str(program), flag, "--gtest_color=no"], environment)
        return part.run(f"{program.name}.{log}", [command], _SUITE_SECONDS)


def _cases(output: str, verdict: str) -> list[str]:
    return re.findall(rf"\[ +{verdict} \] (\S+).* \(\d+ ms\)$", output, re.MULTILINE)


def run(part: Part, machine: Machine) -> None:
    suites: list[tuple[pathlib.Path, str]] = []
    passed: dict[pathlib.Path, int] = {}

    def list_suites(program: pathlib.Path) -> Figures:
        listing = _run(part, program, "list", "--gtest_list_tests")
        names = re.findall(r"^(\S+)\.(?: +#.*)?$", listing, re.MULTILINE)
        if not names:
            raise CheckError("it lists no tests")
        suites.extend((program, name) for name in names)
        passed[program] = 0
        return {"suites": len(names)}

    def run_suite(program: pathlib.Path, suite: str) -> Figures:
        output = _run(part, program, suite, f"--gtest_filter={suite}.*")
        ran, skipped = _cases(output, "OK"), _cases(output, "SKIPPED")
        if not ran and not skipped:
            raise CheckError("it ended without finishing a case")
        return {"cases": len(ran)} | ({"skipped": skipped} if skipped else {})

    def check_suite(program: pathlib.Path, suite: str) -> int:
        figures = part.check(
            f"{program.name} {suite}", functools.partial(run_suite, program, suite)
        )
        return int(figures["cases"]) if figures else 0

    def count(program: pathlib.Path) -> Figures:
        # Some cases are for the simulated device alone, and some need a real GPU.
        if machine.gpus and not passed[program]:
            raise CheckError("no case passed on the GPU")
        return {"cases": passed[program]}

    for program in sorted((machine.bundle / "tests").iterdir()):
        part.check(f"{program.name} starts", functools.partial(list_suites, program))
    workers = max(machine.cores // _CORES_PER_SUITE, 1)
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        counts = pool.map(lambda suite: check_suite(*suite), suites)
        for (program, _), cases in zip(suites, counts, strict=True):
            passed[program] += cases
    for program in passed:
        part.check(f"{program.name} in all", functools.partial(count, program))
