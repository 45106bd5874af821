"""One part of the checks: its time limit, its logs, and its results, written as they come."""

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from benchmarks.measure import Command, JobError

Figures = Mapping[str, Any]

_POLL_SECONDS = 0.05


class CheckError(Exception):
    """A check ran, and found something wrong."""


class Part:
    """Appends a line for each check to NAME.jsonl in `out`. Safe from many threads."""

    def __init__(self, name: str, out: pathlib.Path, seconds: float) -> None:
        self.name = name
        self.passed = 0
        self.failed = 0
        self._out = out
        self._deadline = time.monotonic() + seconds
        self._lock = threading.Lock()
        self._results = out / f"{name}.jsonl"
        (out / name).mkdir(parents=True, exist_ok=True)
        self._results.write_text("")

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def stop(self) -> None:
        """Ends the part's time, and so its commands. A signal handler may call this."""
        self._deadline = time.monotonic()

    def check(self, name: str, body: Callable[[], Figures]) -> Figures | None:
        """Records and returns the figures of `body`, or records why it failed.

        A check for which no time is left fails.
        """
        start = time.monotonic()
        figures = None
        try:
            if self.seconds_left() <= 0:
                raise CheckError("the part's time ran out before it began")
            figures = body()
            outcome = {"passed": True, **figures}
        except (CheckError, JobError, OSError) as error:
            outcome = {"passed": False, "error": str(error)}
        record = {"check": name, **outcome, "seconds": round(time.monotonic() - start, 1)}
        with self._lock, self._results.open("a") as results:
            print(json.dumps(record), file=results)
            if figures is None:
                self.failed += 1
                print(f"FAILED {self.name}: {name}: {outcome['error']}", flush=True)
            else:
                self.passed += 1
                shown = "  ".join(f"{key}={_show(value)}" for key, value in figures.items())
                print(f"ok     {self.name}: {name}  {shown}", flush=True)
        return figures

    def run(self, name: str, commands: Sequence[Command], most_seconds: float) -> str:
        """Runs `commands` together and returns their output, which is also kept as a log.

        Raises CheckError if one fails, or if they outlast `most_seconds` or the part.
        """
        log_path = self._out / self.name / f"{name.replace('/', '_')}.log"
        start = time.monotonic()
        end = start + most_seconds
        processes: list[subprocess.Popen[bytes]] = []
        try:
            with log_path.open("wb") as log:
                for command in commands:
                    processes.append(
                        subprocess.Popen(
                            command.arguments,
                            env=command.environment,
                            stdin=subprocess.DEVNULL,
                            stdout=log,
                            stderr=log,
                            start_new_session=True,
                        )
                    )
            statuses = [process.poll() for process in processes]
            while None in statuses and time.monotonic() < min(end, self._deadline):
                time.sleep(_POLL_SECONDS)
                statuses = [process.poll() for process in processes]
            problem = f"exit status {statuses}" if any(statuses) else None
            if None in statuses:
                problem = f"not finished in {time.monotonic() - start:.0f} s"
        finally:
            for process in processes:
                if process.poll() is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        output = log_path.read_text(errors="replace")
        if problem:
            tail = [f"    {line}" for line in output.splitlines() if "NCCL INFO" not in line][-12:]
            raise CheckError("\n".join([f"{problem}; all output is in {log_path}", *tail]))
        return output


def _show(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return str(value)
