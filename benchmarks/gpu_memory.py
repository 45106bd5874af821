"""Reads a GPU's memory from outside, in the same way whichever program uses it."""

import subprocess

from benchmarks.measure import JobError


class Gauge:
    """A call gives the MiB taken since the gauge was made, by anything on that GPU.

    That includes CUDA's context and what an allocator has cached.
    """

    def __init__(self, uuid: str) -> None:
        self._uuid = uuid
        self._idle = self._used()

    def __call__(self) -> float:
        return self._used() - self._idle

    def _used(self) -> float:
        query = [f"--id={self._uuid}", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        result = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True, check=False)
        if result.returncode or not result.stdout.strip().isdigit():
            said = (result.stdout + result.stderr).strip()
            raise JobError(f"nvidia-smi does not tell the GPU's memory: {said}")
        return float(result.stdout)
