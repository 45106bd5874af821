"""What the checks run on, and whether the bundle can run there."""

import dataclasses
import json
import os
import pathlib
import subprocess
import sys


class UnfitError(Exception):
    """No check can run here. The message says why, and what to do."""


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str


@dataclasses.dataclass(frozen=True)
class Machine:
    bundle: pathlib.Path
    torch_folder: pathlib.Path
    gpus: tuple[Gpu, ...]  # Empty in a rehearsal on the CPU.
    cores: int

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def program(self, name: str) -> str:
        return str(self.bundle / "bin" / name)

    def environment(self) -> dict[str, str]:
        """What to add to the environment of the bundle's programs."""
        libraries = [str(self.torch_folder / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
        added = {
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "BATON_TEST_DEVICE": "cuda" if self.gpus else "simulated",
        }
        return added if self.gpus else added | {"CUDA_VISIBLE_DEVICES": ""}


def _probe() -> str:
    command = [sys.executable, "-m", "tools.gpu_check.probe"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        reason = (result.stderr.strip() or f"exit status {result.returncode}").splitlines()[-1]
        raise UnfitError(f"{sys.executable} cannot use torch: {reason}. Set PYTHON to one that can")
    return result.stdout.splitlines()[-1]


def examine(bundle: pathlib.Path, device: str) -> Machine:
    """Raises UnfitError unless torch is the bundle's and, for "cuda", it sees a GPU."""
    needed = json.loads((bundle / "build.json").read_text())["torch"]
    found = json.loads(_probe())
    if found["torch"] != needed:
        raise UnfitError(
            f"the bundle was built against torch {needed}, but {sys.executable} has "
            f"{found['torch']}. Install that one, or build again with tools/gpu_bundle --python"
        )
    if device == "cuda" and not found["gpus"]:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "nvidia-smi" if hidden is None else f"CUDA_VISIBLE_DEVICES, which is '{hidden}'"
        raise UnfitError(
            f"torch {needed} finds no GPU, so nothing was checked. Look at {hint}, "
            "or rehearse without a GPU with --device=cpu"
        )
    return Machine(
        bundle=bundle,
        torch_folder=pathlib.Path(found["torch_folder"]),
        gpus=tuple(Gpu(**gpu) for gpu in found["gpus"] if device == "cuda"),
        cores=len(os.sched_getaffinity(0)),
    )
