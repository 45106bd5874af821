"""The Llama of `transformers`, with or without PEFT's LoRA, as people fine-tune it.

Where PEFT is not installed, lora.py stands in for it.

As a program, it writes a model with random weights for both sides to start from:

  python -m benchmarks.peers.llama FOLDER CONFIG_AS_JSON
"""

import importlib.util
import json
import pathlib
import sys
from typing import Any

import torch
import transformers
from torch import nn

from benchmarks.peers import lora


class Llama(nn.Module):
    def __init__(self, folder: pathlib.Path, *, lora_rank: int, bf16: bool) -> None:
        super().__init__()
        self.bf16 = bf16
        # Frozen weights need no fp32 copy. PEFT keeps the adapter in fp32.
        dtype = torch.bfloat16 if bf16 and lora_rank else torch.float32
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        if lora_rank and importlib.util.find_spec("peft") is None:
            lora.adapt(self.model, lora_rank)
        elif lora_rank:
            import peft

            config = peft.LoraConfig(
                r=lora_rank, lora_alpha=2 * lora_rank, target_modules="all-linear"
            )
            self.model = peft.get_peft_model(self.model, config)
        self.train()

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.bf16):
            outputs = self.model(inputs, labels=targets, shift_labels=targets, use_cache=False)
        loss: torch.Tensor = outputs.loss
        return loss


def write_random(folder: pathlib.Path, shape: dict[str, int]) -> None:
    """The model is tied and stored in bf16, as SmolLM2 is, and has no end token."""
    config = transformers.AutoConfig.for_model(
        "llama", **shape, tie_word_embeddings=True, eos_token_id=None
    )
    torch.manual_seed(0)
    build: Any = transformers.AutoModelForCausalLM.from_config
    build(config).to(torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    write_random(pathlib.Path(sys.argv[1]), json.loads(sys.argv[2]))
