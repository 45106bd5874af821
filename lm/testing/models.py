"""Small random models, adapters and chats, made with `transformers` and PEFT."""

import functools
import json
import random
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers

from lm.testing.programs import new_folder

START, END = 0, 1
VOCABULARY = 304
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_WORDS = "the cat sat on a naïve mat, 42 times. 你好 user assistant"


def _make_chats() -> list[list[dict[str, str]]]:
    draw = random.Random(0)
    return [
        [
            {"role": role, "content": " ".join(draw.choices(_WORDS.split(), k=draw.randint(1, 6)))}
            for role in ["user", "assistant"] * (1 + number % 2)
        ]
        for number in range(18)
    ]


CHATS = _make_chats()


@functools.cache
def chats_file() -> Path:
    path = new_folder() / "chats.jsonl"
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in CHATS))
    return path


@functools.cache
def tokenizer() -> Any:
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(
        [_WORDS] * 2, 300, show_progress=False, special_tokens=["<|start|>", "<|end|>"]
    )
    return tokenizers.Tokenizer.from_str(trained.to_str())


def make(
    model_type: str, dtype: torch.dtype = torch.float32, shard: str = "1GB", **options: Any
) -> Path:
    """A folder with a model of that family, the tokenizer and its chat template."""
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    shape: dict[str, Any] = {"hidden_size": 24, "num_attention_heads": 4, "num_hidden_layers": 3}
    shape |= {"max_position_embeddings": 128, "vocab_size": VOCABULARY}
    shape |= {"bos_token_id": START, "eos_token_id": END}
    if model_type == "gpt2":
        shape |= {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}
    else:
        shape |= {"intermediate_size": 40, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, **shape | options)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        # Norms of one and biases of zero would hide a mistake.
        parameter.detach().normal_(1 if "norm" in name or "ln_" in name else 0, 0.25)
    folder = new_folder()
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    tokenizer().save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def make_adapter(base: Path, **options: Any) -> Path:
    """A PEFT folder in which B is not zero."""
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    options = {"r": 3, "lora_alpha": 5, "fan_in_fan_out": hasattr(model, "transformer")} | options
    torch.manual_seed(1)
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **options))
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            parameter.detach().normal_(0, 0.1)
    folder = new_folder()
    adapted.save_pretrained(str(folder))
    return folder


def edit(path: Path, **changes: Any) -> None:
    """Changes a JSON file. A value of ... removes its key."""
    merged = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in merged.items() if value is not ...}))
