"""Runs //examples/gpt:train for its tests."""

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


def train(flags: str, out: Path | None = None) -> Run:
    out = out or new_folder()
    done = subprocess.run(
        [os.environ["TRAIN"], f"--out={out}", *shlex.split(flags)],
        env={**os.environ, "BATON_CACHE": f"{os.environ['TEST_TMPDIR']}/cache"},
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    return Run(done.returncode, done.stderr, out)
