"""What `transformers` and PEFT compute, to hold Baton to."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
import peft
import torch
import transformers

from lm.testing import models
from lm.testing.programs import Run

STEPS, BATCH, RATE = 4, 4, 3e-3


def flags() -> str:
    """With these, the trainer does what `train` does."""
    return (
        f"--data={models.chats_file()} --steps={STEPS} --batch={BATCH} --microbatch=1 --lr={RATE} "
        "--warmup=0 --lr_schedule=constant --nopack --noshuffle --valid_fraction=0 --sample=0"
    )


def load(folder: Path, adapter: Path | None = None) -> Any:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if any(report.values()):
        raise AssertionError(report)
    if adapter:
        model = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True)
    return model.eval()


def to_bf16(weight: torch.Tensor) -> torch.Tensor:
    """Rounds a weight as docs/kernels.md says: a matrix with dither, and a vector to nearest."""
    if weight.dim() != 2:
        return weight.bfloat16()
    bits = weight.float().view(torch.int32).long()
    offset = -25034 * ((bits >> 16) + 1) % 2**16
    return ((bits + offset) >> 16).short().view(torch.bfloat16)


def encode(chat: Sequence[dict[str, str]]) -> tuple[list[int], list[int]]:
    """The ids of the tests' template, and their labels, put together a piece at a time."""
    ids: list[int] = []
    labels: list[int] = []
    for message in chat:
        pieces = [f"<|start|>{message['role']}\n", f"{message['content']}<|end|>", "\n"]
        for piece, trained in zip(pieces, [0, message["role"] == "assistant", 0], strict=True):
            new = models.tokenizer().encode(piece).ids
            ids += new
            labels += new if trained else [-100] * len(new)
    return ids, labels


def loss(model: Any, chats: Sequence[Sequence[dict[str, str]]]) -> tuple[torch.Tensor, int]:
    """The mean over all the chats' replies, and the count of their tokens."""
    total, count = torch.zeros(()), 0
    for ids, labels in map(encode, chats):
        logits = model(torch.tensor([ids])).logits[0, :-1]
        targets = torch.tensor(labels[1:])
        total = total + torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
        count += int((targets >= 0).sum())
    return total / count, count


def train(model: Any) -> list[list[float]]:
    """Trains the model, and returns each step's loss, gradient norm and tokens."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trained if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in trained if p.dim() < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE)
    lines = []
    for step in range(STEPS):
        optimizer.zero_grad()
        mean, count = loss(model, models.CHATS[step * BATCH : (step + 1) * BATCH])
        torch.autograd.backward(mean)
        lines.append([mean.item(), torch.nn.utils.clip_grad_norm_(trained, 1).item(), count])
        optimizer.step()
    return lines


def lines(run: Run) -> list[list[float]]:
    return [[line["loss"], line["grad_norm"], line["tokens"]] for line in run.metrics()]


def assert_follows(run: Run, expected: list[list[float]]) -> None:
    numpy.testing.assert_allclose(lines(run), expected, rtol=1e-4)


def assert_same_logits(got: Any, expected: Any, tolerance: float = 2e-3) -> None:
    ids = torch.tensor([encode(models.CHATS[-1])[0]])
    torch.testing.assert_close(got(ids).logits, expected(ids).logits, rtol=0, atol=tolerance)
