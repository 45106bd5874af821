"""Trains a BERT or a ResNet of `transformers` in one process, as the peer of //exported:train.

With --export it writes the program and the random data that both sides train on.
"""

import argparse
import json
import pathlib
import time
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from benchmarks.peers.adamw import ClippedAdamW


def build(name: str) -> Any:
    torch.manual_seed(0)
    if name == "bert":
        config = transformers.BertConfig(num_hidden_layers=6)
        return transformers.BertForSequenceClassification(config).train()
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
    )
    return transformers.ResNetForImageClassification(config).train()


def export(flags: argparse.Namespace) -> None:
    samples = flags.batch * flags.steps
    model = build(flags.model)
    data = {"labels": torch.randint(2, (samples,))}
    if flags.model == "bert":
        data["input_ids"] = torch.randint(model.config.vocab_size, (samples, 128))
        data["attention_mask"] = (torch.arange(128) < torch.randint(64, 129, (samples, 1))).long()
    else:
        data["pixel_values"] = torch.randn(samples, 3, 224, 224)
    save_file(data, flags.data)
    example = {name: tensor[:2].clone() for name, tensor in data.items()}
    shapes = {name: {0: torch.export.Dim.DYNAMIC} for name in data}
    torch.export.save(torch.export.export(model, (), example, dynamic_shapes=shapes), flags.export)


def train(flags: argparse.Namespace) -> None:
    torch.set_num_threads(flags.threads)
    model = build(flags.model).to(flags.device)
    parameters = list(model.parameters())
    optimizer = ClippedAdamW(parameters, lr=1e-4, clip=1.0, tuned=flags.tuned)
    forward = torch.compile(model) if flags.compile else model
    data = load_file(flags.data)
    flags.out.mkdir(parents=True, exist_ok=True)
    with open(flags.out / "metrics.jsonl", "w") as metrics:
        for step in range(flags.steps):
            rows = slice(step * flags.batch, (step + 1) * flags.batch)
            with torch.autocast(flags.device, torch.bfloat16, enabled=flags.precision == "bf16"):
                loss = forward(
                    **{name: it[rows].to(flags.device) for name, it in data.items()}
                ).loss
            loss.backward()
            norm = torch.nn.utils.get_total_norm([p.grad for p in parameters], foreach=True)
            optimizer.step(norm)
            line = {"loss": loss.item(), "tokens": flags.batch, "time": time.time()}
            print(json.dumps(line), file=metrics, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=("bert", "resnet"))
    parser.add_argument("--data", required=True, help="a safetensors file")
    parser.add_argument("--batch", required=True, type=int)
    parser.add_argument("--steps", required=True, type=int)
    parser.add_argument("--export", metavar="PROGRAM", help="write this and --data, and stop")
    parser.add_argument("--out", type=pathlib.Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--tuned", action="store_true", help="fused AdamW and clipping")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    flags = parser.parse_args()
    (export if flags.export else train)(flags)


if __name__ == "__main__":
    main()
