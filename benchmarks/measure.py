"""Watches a training job from outside, in the same way whichever program it is.

The job writes metrics.jsonl, a line per step with `tokens` and `time` (Unix time at its end).
"""

import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

_POLL_SECONDS = 0.025
# Reading a GPU's memory starts a program and calls the driver, so it is done less often.
_DEVICE_POLL_SECONDS = 0.5


class JobError(Exception):
    """The job ended, or ran out of time, before its last step."""


@dataclasses.dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    environment: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class Measurement:
    # Of the median step after the first (the faster, of two middle ones), from one step's end to
    # the next's, so that work between steps counts.
    tokens_per_second: float
    # The largest VmHWM of any process, from its start into the last step, so without saving.
    # None if the steps were over before the first look.
    peak_mib: float | None
    first_step_seconds: float
    last_loss: float
    # The most that `device_memory` gave between the first step and the last. None if never read.
    device_mib: float | None = None


def _living_descendants(roots: Sequence[int]) -> list[int]:
    """Includes the roots themselves."""
    parents = {}
    for path in pathlib.Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, parent = path.read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(path.parent.name)] = int(parent)
    found = [pid for pid in roots if pid in parents]
    for pid in found:
        found.extend(child for child, its_parent in parents.items() if its_parent == pid)
    return found


def _peak_kib(pid: int) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        for line in status:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1])
    return 0


def _complete_lines(path: pathlib.Path) -> list[bytes]:
    try:
        return path.read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    """Kills the job, and waits so that its exit does not run into the next job's start."""
    pids = _living_descendants([p.pid for p in processes if p.returncode is None])
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for process in processes:
        process.wait()
    deadline = time.monotonic() + 10
    while _living_descendants(pids) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def measure(
    commands: Sequence[Command],
    metrics: pathlib.Path,
    steps: int,
    timeout: float,
    device_memory: Callable[[], float] | None = None,
) -> Measurement:
    """Runs `commands` together until `metrics` has `steps` lines, then kills them."""
    log_path = metrics.parent.with_suffix(".log")
    processes: list[subprocess.Popen[bytes]] = []
    ranks: list[int] = []
    peak_kib = 0
    device_mib = next_device_poll = 0.0
    start = time.time()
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
        while True:
            # All are read before the metrics, so they date from before the last step's end
            # whenever that line is still missing.
            statuses = [process.poll() for process in processes]
            sample = max(map(_peak_kib, ranks), default=0)
            device_sample = 0.0
            if device_memory and ranks and time.monotonic() >= next_device_poll:
                device_sample = device_memory()
                next_device_poll = time.monotonic() + _DEVICE_POLL_SECONDS
            lines = _complete_lines(metrics)
            if len(lines) >= steps:
                break
            peak_kib = max(peak_kib, sample)
            device_mib = max(device_mib, device_sample)
            ended = any(statuses) or None not in statuses
            if ended or time.time() - start > timeout:
                why = f"exit status {statuses}" if ended else f"no result in {timeout:g} s"
                tail = log_path.read_text(errors="replace").splitlines()[-15:]
                raise JobError("\n".join([f"{why}, after {len(lines)} of {steps} steps", *tail]))
            if lines and not ranks:
                ranks = _living_descendants([process.pid for process in processes])
            time.sleep(_POLL_SECONDS)
    finally:
        _stop(processes)

    records = [json.loads(line) for line in lines[:steps]]
    return Measurement(
        tokens_per_second=statistics.median_high(
            after["tokens"] / (after["time"] - before["time"])
            for before, after in itertools.pairwise(records)
        ),
        peak_mib=peak_kib / 1024 or None,
        first_step_seconds=records[0]["time"] - start,
        last_loss=records[-1]["loss"],
        device_mib=device_mib or None,
    )
