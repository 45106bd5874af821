"""Exports a model, trains it with //exported:train, and compares that with PyTorch."""

import copy
import dataclasses
import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

Tensors = dict[str, torch.Tensor]
BATCH = 6
STEPS = 4
FLAGS = f"--batch={BATCH} --steps={STEPS} --lr=0.003 --warmup=0 --lr_schedule=constant --noshuffle"
# The samples after these are for validation.
TRAINING = BATCH * STEPS
SAMPLES = TRAINING + 5


def first_output(model: Any, batch: Tensors) -> Any:
    outputs = model(**batch)
    return outputs if isinstance(outputs, torch.Tensor) else outputs[0]


def export(model: Any, data: Tensors) -> Any:
    example = {name: tensor[:3].clone() for name, tensor in data.items()}
    shapes = {name: {0: torch.export.Dim.DYNAMIC} for name in data}
    with warnings.catch_warnings(action="ignore"):
        return torch.export.export(model, (), example, dynamic_shapes=shapes)


@dataclasses.dataclass
class Run:
    code: int
    stderr: str
    out: Path

    def column(self, name: str) -> list[float]:
        if self.code != 0:
            raise AssertionError(f"exit status {self.code}: {self.stderr}")
        lines = map(json.loads, (self.out / "metrics.jsonl").read_text().splitlines())
        return [line[name] for line in lines if name in line]


class Case:
    """`data` has SAMPLES samples. `loss` is PyTorch's side, and `flags` are added to Baton's."""

    def __init__(
        self,
        model: Any,
        data: Tensors,
        *,
        program: Any = None,
        flags: str = "",
        loss: Callable[[Any, Tensors], Any] = first_output,
    ) -> None:
        self.model, self.data, self.loss, self.flags = model, data, loss, flags
        self.folder = Path(tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR")))
        self.program = self.folder / "model.pt2"
        torch.export.save(program or export(model.train(), data), self.program)
        for name, rows in {"train": slice(TRAINING), "valid": slice(TRAINING, None)}.items():
            save_file({key: it[rows].clone() for key, it in data.items()}, self.folder / name)

    def train(self, flags: str = "", out: Path | None = None) -> Run:
        out = out or Path(tempfile.mkdtemp(dir=self.folder))
        files = [
            f"--program={self.program}",
            f"--data={self.folder}/train",
            f"--valid_data={self.folder}/valid",
            f"--out={out}",
        ]
        command = [os.environ["TRAIN"], *files, *f"{FLAGS} {self.flags} {flags}".split()]
        environment = {**os.environ, "BATON_CACHE": str(self.folder / "cache")}
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=200, check=False, env=environment
        )
        return Run(done.returncode, done.stderr, out)

    def rows(self, begin: int, end: int) -> Tensors:
        return {name: tensor[begin:end].clone() for name, tensor in self.data.items()}

    def reference(self, microbatch: int) -> tuple[list[float], list[float]]:
        """PyTorch's losses and gradient norms, as means over microbatches of that size."""
        model = copy.deepcopy(self.model)
        parameters = list(model.parameters())
        groups = [
            {"params": [p for p in parameters if p.dim() >= 2], "weight_decay": 0.1},
            {"params": [p for p in parameters if p.dim() < 2], "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, lr=0.003)
        losses, norms = [], []
        for first in range(0, TRAINING, BATCH):
            optimizer.zero_grad()
            starts = range(first, first + BATCH, microbatch)
            parts = [self.loss(model, self.rows(at, at + microbatch)) for at in starts]
            loss = torch.stack(parts).mean()
            loss.backward()
            losses.append(loss.item())
            norms.append(torch.nn.utils.clip_grad_norm_(parameters, 1).item())
            optimizer.step()
        return losses, norms

    def check_validation(self, run: Run) -> None:
        """Python loads the result strictly, and gets the same loss from it in evaluation mode."""
        model = copy.deepcopy(self.model)
        model.load_state_dict(torch.load(run.out / "model.pt"), strict=True)
        wanted = self.loss(model.eval(), self.rows(TRAINING, SAMPLES)).item()
        torch.testing.assert_close(run.column("valid_loss")[-1], wanted, rtol=1e-4, atol=1e-6)

    def check(self, *layouts: str, microbatch: int = BATCH) -> None:
        """Each layout follows PyTorch, which takes the batch whole unless `microbatch` is given."""
        losses, norms = self.reference(microbatch)
        for layout in layouts:
            run = self.train(layout)
            try:
                torch.testing.assert_close(run.column("loss"), losses, rtol=1e-4, atol=1e-6)
                torch.testing.assert_close(run.column("grad_norm"), norms, rtol=1e-3, atol=1e-6)
                self.check_validation(run)
                if "Warning" in run.stderr:
                    raise AssertionError("it gave a warning")
            except AssertionError as error:
                raise AssertionError(f"{layout}: {error}\n{run.stderr}") from None
