"""Kills a job that saves every step at random moments, and checks that it always resumes.

The same command is run again after each kill. Whatever it logs must be, bit for bit, what an
unbroken run logs, and every folder with a checkpoint's name must be whole.
"""

import argparse
import json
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
    "--valid_fraction=0",
    "--lr_schedule=constant",
]


def losses(out: Path) -> list[tuple[int, float]]:
    path = out / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [(line["step"], line["loss"]) for line in map(json.loads, lines)]


def saved_steps(out: Path) -> list[int]:
    return sorted(int(path.name[len("step-") :]) for path in out.glob("checkpoints/step-*"))


def command(out: Path, steps: int) -> list[str]:
    return [os.environ["TRAIN"], *FLAGS, f"--out={out}", f"--steps={steps}"]


def run_and_kill(out: Path, rng: random.Random) -> None:
    """Kills the launcher or one of its ranks: mostly while it trains, sometimes as it starts."""
    newest = max(saved_steps(out), default=0)
    with subprocess.Popen(command(out, 10**6), stderr=subprocess.PIPE, text=True) as job:
        if rng.random() < 0.2:
            time.sleep(rng.uniform(0, 1.5))
        else:
            while max(saved_steps(out), default=0) == newest and job.poll() is None:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.1))
        if job.poll() is not None:
            sys.exit(f"the job did not resume: {job.communicate()[1]}")
        ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children")
        victims = [job.pid, *map(int, ranks.read_text().split() if ranks.exists() else [])]
        os.kill(rng.choice(victims), signal.SIGKILL)
        # This returns only when every process that holds the pipe has gone.
        errors = job.communicate(timeout=60)[1]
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
    rng = random.Random(arguments.seed)
    folder = Path(tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR")))
    seen: set[tuple[int, float]] = set()
    for _ in range(arguments.kills):
        run_and_kill(folder / "broken", rng)
        seen.update(losses(folder / "broken"))

    steps = max(seen, default=(0, 0.0))[0] + 3
    subprocess.run(command(folder / "broken", steps), check=True, capture_output=True)
    unbroken = [*command(folder / "unbroken", steps), "--save_every=0"]
    subprocess.run(unbroken, check=True, capture_output=True)
    expected = losses(folder / "unbroken")
    if len(expected) != steps or losses(folder / "broken") != expected or seen - set(expected):
        sys.exit(f"the losses differ from the unbroken run's; see {folder}")
    shutil.rmtree(folder)
    print(f"{arguments.kills} kills, {steps} steps, every loss bit-identical to the unbroken run's")


if __name__ == "__main__":
    main()
