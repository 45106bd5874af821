"""Kills, signals or stops a job at random moments, and checks that it always resumes.

The job saves every step, and is run again after each round. Whatever it logs must be, bit for bit,
what an unbroken run logs, and every folder with a checkpoint's name must be whole.
"""

import argparse
import contextlib
import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FLAGS = [
    "--layers=2",
    "--width=32",
    "--heads=2",
    "--context=16",
    "--batch=8",
    "--microbatch=3",
    "--dropout=0.1",
    "--pipeline=2",
    "--schedule=zb_h1",
    "--partition=uniform",
    "--save_every=1",
    "--sample=0",
    "--valid_sequences=8",
    "--valid_every=2",
    "--lr_schedule=constant",
]
# "suspend" stops and continues all processes, and "close" ends the reader. SIGTERM follows both.
FAULTS = ["SIGKILL", "SIGINT", "SIGKILL", "SIGTERM", "SIGHUP", "stop one", "suspend", "close"]


def losses(out: Path) -> list[tuple[int, float]]:
    path = out / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [(line["step"], line["loss"]) for line in map(json.loads, lines)]


def saved_steps(out: Path) -> list[int]:
    return sorted(int(path.name[len("step-") :]) for path in out.glob("checkpoints/step-*"))


def command(out: Path, steps: int) -> list[str]:
    return [os.environ["TRAIN"], *FLAGS, f"--out={out}", f"--steps={steps}"]


def ranks_of(job: subprocess.Popen[bytes]) -> list[int]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text()
        return [int(child) for child in children.split()]
    return []


def send(victims: list[int], number: signal.Signals) -> None:
    for victim in victims:
        with contextlib.suppress(ProcessLookupError):
            os.kill(victim, number)


def strike(job: subprocess.Popen[bytes], fault: str, rng: random.Random) -> None:
    """Commits `fault`, after which the job must end by itself."""
    everyone = [job.pid, *ranks_of(job)]
    if fault == "stop one" and len(everyone) > 1:
        send([rng.choice(everyone[1:])], signal.SIGSTOP)
        return
    if fault == "suspend":
        send(everyone, signal.SIGSTOP)
        time.sleep(rng.uniform(0, 0.5))
        send(everyone, signal.SIGCONT)
    number = signal.Signals[fault] if fault.startswith("SIG") else signal.SIGTERM
    send(everyone if rng.random() < 0.4 else [rng.choice(everyone)], number)


def strike_and_wait(
    job: subprocess.Popen[bytes], fault: str, phase: str, rng: random.Random
) -> str:
    """Returns what the job printed."""
    if fault == "close":
        assert job.stderr is not None
        job.stderr.close()
        job.stderr = None
    if job.poll() is None:
        strike(job, fault, rng)
    try:
        # This returns only when every process that holds the pipe has gone.
        return (job.communicate(timeout=120)[1] or b"").decode(errors="replace")
    except subprocess.TimeoutExpired:
        job.kill()
        sys.exit(f"the job hung after '{fault}' in the phase '{phase}'")


def strike_while_profiling(folder: Path, fault: str, rng: random.Random) -> list[float]:
    """Strikes a new run as it times its layers, and returns the losses of running it again."""
    arguments = [*command(folder / "run", 3), "--schedule=auto", "--partition=auto"]
    environment = os.environ | {"BATON_CACHE": str(folder)}
    struck = [*arguments, "--timeout=8s"] if fault == "stop one" else arguments
    with subprocess.Popen(struck, stderr=subprocess.PIPE, env=environment) as job:
        # The cache's entry has this name for as long as the layers are being timed.
        while not any(folder.glob("artifacts/*.partial")) and job.poll() is None:
            time.sleep(0.001)
        strike_and_wait(job, fault, "profiling", rng)
    subprocess.run(arguments, check=True, capture_output=True, env=environment)
    return [loss for _, loss in losses(folder / "run")]


def run_and_strike(out: Path, fault: str, rng: random.Random) -> None:
    """Strikes mostly as the job trains, validates and saves, and else as it starts or exports."""
    newest = max(saved_steps(out), default=0)
    phase = rng.choices(["start", "steps", "export"], [2, 6, 2])[0]
    arguments = command(out, newest + 1 if phase == "export" else 10**6)
    if fault == "stop one":
        arguments.append("--timeout=8s")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as job:
        if phase == "start":
            time.sleep(rng.uniform(0, 1.5))
        else:
            while max(saved_steps(out), default=0) == newest and job.poll() is None:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.1 if phase == "steps" else 0.02))
        if job.poll() is not None and (phase != "export" or job.returncode != 0):
            sys.exit(f"the job did not resume: {job.communicate()[1]!r}")
        errors = strike_and_wait(job, fault, phase, rng)
    if phase == "steps" and fault not in ("SIGKILL", "stop one"):
        clean = job.returncode == (130 if fault == "SIGINT" else 143)
        if not clean or saved_steps(out)[-1] != losses(out)[-1][0]:
            sys.exit(f"'{fault}' gave status {job.returncode}, or saved no last step: {errors}")
    if "damaged" in errors or max(saved_steps(out), default=0) < newest:
        sys.exit(f"a checkpoint was lost: {errors}")
    for step in saved_steps(out):
        folder = out / f"checkpoints/step-{step}"
        subprocess.run([os.environ["CKPT"], "verify", folder], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # Under nohup or in the background these are ignored, and the job would inherit that.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    rng = random.Random(arguments.seed)
    folder = Path(tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR")))
    seen: set[tuple[int, float]] = set()
    replanned = []
    for index in range(arguments.kills):
        fault = FAULTS[index % len(FAULTS)]
        # Seven, so that each of the eight faults comes up in turn.
        if index % 7 == 6:
            replanned.append(strike_while_profiling(folder / f"profiling-{index}", fault, rng))
        run_and_strike(folder / "broken", fault, rng)
        seen.update(losses(folder / "broken"))

    steps = max(seen, default=(0, 0.0))[0] + 3
    subprocess.run(command(folder / "broken", steps), check=True, capture_output=True)
    unbroken = [*command(folder / "unbroken", steps), "--save_every=0"]
    subprocess.run(unbroken, check=True, capture_output=True)
    expected = losses(folder / "unbroken")
    if len(expected) != steps or losses(folder / "broken") != expected or seen - set(expected):
        sys.exit(f"the losses differ from the unbroken run's; see {folder}")
    for run in replanned:
        pairs = zip(run, expected[:3], strict=True)
        if not all(math.isclose(loss, wanted, rel_tol=1e-4) for loss, (_, wanted) in pairs):
            sys.exit(f"a run that was struck while profiling has other losses; see {folder}")
    shutil.rmtree(folder)
    print(f"{arguments.kills} rounds, {steps} steps, every loss that of the unbroken run")


if __name__ == "__main__":
    main()
