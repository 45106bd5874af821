"""Runs the trainer and the other tools for their tests."""

import dataclasses
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any


@dataclasses.dataclass
class Run:
    code: int
    stderr: str
    out: Path

    def metrics(self) -> list[dict[str, Any]]:
        if self.code != 0:
            raise AssertionError(f"exit status {self.code}: {self.stderr}")
        return [json.loads(line) for line in (self.out / "metrics.jsonl").read_text().splitlines()]


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=os.environ["TEST_TMPDIR"]))


def environment() -> dict[str, str]:
    scratch = os.environ["TEST_TMPDIR"]
    own = {"BATON_CACHE": f"{scratch}/cache", "HF_HOME": f"{scratch}/hub", "HF_HUB_OFFLINE": "1"}
    return {**os.environ, **own}


def run(program: str, flags: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """`program` is the environment variable that holds its path."""
    return subprocess.run(
        [os.environ[program], *shlex.split(flags)],
        env=environment(),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )


def result(program: str, flags: str) -> Any:
    """What the program prints under --json."""
    done = run(program, f"--json {flags}")
    if done.returncode != 0:
        raise AssertionError(f"exit status {done.returncode}: {done.stderr}")
    return json.loads(done.stdout)


def train(flags: str, out: Path | None = None) -> Run:
    out = out or new_folder()
    done = run("TRAIN", f"--out={shlex.quote(str(out))} {flags}")
    return Run(done.returncode, done.stderr, out)
