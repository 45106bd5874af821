"""Turns a contender and a workload into processes, and measures them."""

import dataclasses
import json
import os
import pathlib
import random
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks import measure
from benchmarks.contenders import Baton, Contender, Python
from benchmarks.workloads import Exported, Llama, Workload

# Freed blocks stay in the heap, so a steady step faults in no memory. glibc.malloc.hugetlb=1 is
# left out: it makes the peers a few percent slower.
_TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}

# What the trainer would do, and the peers do not.
BATON_FLAGS = ["--dropout=0", "--valid_fraction=0", "--sample=0"]


def prepare(workload: Workload, steps: int, folder: pathlib.Path) -> list[str]:
    """Writes random tokens, and returns the flags of a run in `folder` that both sides take."""
    count = steps * workload.batch * workload.context + 1
    tokens = struct.pack(f"<{count}H", *random.Random(0).choices(range(workload.vocab), k=count))
    with (folder / "tokens.bin").open("wb") as file:
        for _ in range(max(1, workload.corpus // count)):
            file.write(tokens)
    sizes = ["layers", "width", "heads", "vocab", "context", "batch"]
    flags = {name: getattr(workload, name) for name in sizes} | {
        "steps": steps,
        "data": folder / "tokens.bin",
        "out": folder / "run",
        "clip": 1,
    }
    return [f"--{key}={value}" for key, value in flags.items()]


def _python_environment(tuned: bool) -> dict[str, str]:
    environment = dict(os.environ, GLOO_SOCKET_IFNAME="lo", **(_TUNED_MALLOC if tuned else {}))
    user_cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache")
    cache = pathlib.Path(os.environ.get("BATON_CACHE") or user_cache / "baton")
    environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache / "inductor"))
    for compiler in pathlib.Path(sys.prefix, "bin").glob("*-conda-linux-gnu-g++"):
        environment["CXX"] = str(compiler)
    return environment


@dataclasses.dataclass(frozen=True)
class Runner:
    trainer: str  # The path of //lm:train.
    cores: int
    device: str
    precision: str
    timeout: float
    scratch: pathlib.Path  # For the weights that both sides start from.
    device_memory: Callable[[], float] | None = None  # Gives the MiB in use.

    def matmul_flops(self) -> dict[str, float]:
        """FLOP/s by library, on all the cores together."""
        command = [sys.executable, "-m", "benchmarks.peers.matmul_limit", f"--cores={self.cores}"]
        command += [f"--device={self.device}", f"--precision={self.precision}"]
        environment = _python_environment(tuned=True)
        output = self._call("measuring the matrix-multiply limit", command, environment)
        return dict(json.loads(output))

    def run(
        self, contender: Contender, workload: Workload
    ) -> tuple[measure.Measurement, dict[str, Any] | None]:
        """Trains a warm-up step and the timed ones. Also returns the job's plan.json, if any."""
        steps = 1 + workload.steps
        with tempfile.TemporaryDirectory(prefix="baton-compare-") as name:
            folder = pathlib.Path(name)
            flags = contender.flags(workload)
            if not isinstance(workload, Exported):
                flags += prepare(workload, steps, folder)
            flags += [f"--threads={self.cores // contender.ranks}", f"--device={self.device}"]
            flags.append(f"--precision={self.precision}")
            if isinstance(workload, Llama):
                flags += [f"--init={self.model(workload)}", f"--lora_rank={workload.lora_rank}"]
            if isinstance(workload, Exported):
                commands = [self._exported(contender, workload, [*flags, f"--out={folder}/run"])]
            elif isinstance(contender, Baton):
                commands = [measure.Command([self.trainer, *flags, *BATON_FLAGS], os.environ)]
            else:
                commands = self._python_ranks(contender, flags, folder)
            metrics = folder / "run/metrics.jsonl"
            result = measure.measure(commands, metrics, steps, self.timeout, self.device_memory)
            plan = folder / "run/plan.json"
            return result, json.loads(plan.read_text()) if plan.exists() else None

    def model(self, workload: Llama) -> pathlib.Path:
        """The folder of the workload's random weights, which the first call writes."""
        config = workload.config()
        folder = self.scratch / "-".join(map(str, config.values()))
        if not folder.exists():
            command = [
                sys.executable,
                "-m",
                "benchmarks.peers.llama",
                str(folder),
                json.dumps(config),
            ]
            self._call("writing a random model", command)
        return folder

    def _call(
        self, purpose: str, command: list[str], environment: dict[str, str] | None = None
    ) -> str:
        try:
            result = subprocess.run(
                command,
                env=environment,
                capture_output=True,
                text=True,
                timeout=self.timeout,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise measure.JobError(f"{purpose}: timed out after {self.timeout:.0f} s") from error
        if result.returncode:
            raise measure.JobError(f"{purpose}: {result.stderr.strip()}")
        return result.stdout

    def _exported(
        self, contender: Contender, workload: Exported, flags: list[str]
    ) -> measure.Command:
        """The first call writes the workload's program and data."""
        program = self.scratch / f"{workload.model}.pt2"
        sizes = [
            f"--data={program}.safetensors",
            f"--batch={workload.batch}",
            f"--steps={1 + workload.steps}",
        ]
        peer = [sys.executable, "-m", "benchmarks.peers.exported", workload.model, *sizes]
        if not program.exists():
            self._call("exporting the model", [*peer, f"--export={program}"])
        if isinstance(contender, Python):
            return measure.Command([*peer, *flags], _python_environment(contender.tuned))
        own = [f"--program={program}", "--valid_fraction=0", "--noshuffle"]
        return measure.Command([os.environ["BATON_EXPORTED"], *own, *sizes, *flags], os.environ)

    def _python_ranks(
        self, contender: Python, flags: list[str], folder: pathlib.Path
    ) -> list[measure.Command]:
        arguments = [sys.executable, "-m", "benchmarks.peers.train", *flags]
        arguments.append(f"--rendezvous=file://{folder}/store")
        environment = _python_environment(contender.tuned) | {
            "WORLD_SIZE": str(contender.ranks),
            "OMP_NUM_THREADS": str(self.cores // contender.ranks),
        }
        return [
            measure.Command(arguments, environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
            for rank in range(contender.ranks)
        ]
