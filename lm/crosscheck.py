"""Compares Baton with `transformers` and PEFT on a published chat model, which it downloads.

  ./bazelw run //lm:crosscheck -- HuggingFaceTB/SmolLM2-135M-Instruct examples/chat/chats.jsonl

It checks the ids and masks, the loss, greedy text, and three LoRA steps on a pipeline. Each record
must have "messages", and the template must render a chat's start as the start of the whole chat.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import peft
import tokenizers
import torch
import transformers

_STEPS, _BATCH, _RATE, _NEW_TOKENS = 3, 4, 1e-3, 48

Chat = list[dict[str, str]]
Example = dict[str, list[int]]


def _run(program: str, *flags: str | Path) -> list[Any]:
    done = subprocess.run(
        [os.environ[program], *flags], capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def _report(what: str, agrees: bool) -> bool:
    print("ok     " if agrees else "DIFFERS", what, flush=True)
    return agrees


class _Reference:
    """The model's template from `transformers`, and its tokenizer.json exactly as it stands."""

    def __init__(self, folder: Path) -> None:
        self.template: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    def ids(self, chat: Chat, prompt: bool = False) -> list[int]:
        text = self.template.apply_chat_template(chat, tokenize=False, add_generation_prompt=prompt)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def example(self, chat: Chat) -> Example:
        ids = self.ids(chat)
        mask = [0] * len(ids)
        for turn, message in enumerate(chat):
            if message["role"] == "assistant":
                begin = len(self.ids(chat[:turn], prompt=True))
                end = ids.index(self.template.eos_token_id, begin) + 1
                mask[begin:end] = [1] * (end - begin)
        return {"ids": ids, "mask": mask}


def _loss(model: Any, examples: list[Example]) -> torch.Tensor:
    total = torch.zeros(())
    for example in examples:
        ids, mask = torch.tensor(example["ids"]), torch.tensor(example["mask"][1:]).bool()
        logits = model(ids[None]).logits[0, :-1]
        total += torch.nn.functional.cross_entropy(logits[mask], ids[1:][mask], reduction="sum")
    return total / sum(sum(example["mask"]) for example in examples)


def _load(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def _check_loss(folder: Path, data: Path, examples: list[Example]) -> list[bool]:
    theirs = _loss(_load(folder), examples).item()
    results = []
    for pack in ["--nopack", "--pack"]:
        ours = _run("EVALUATE", "--json", f"--model={folder}", f"--data={data}", pack)[0]["loss"]
        what = f"the loss with {pack}: {ours:.6f}, against {theirs:.6f}"
        results.append(_report(what, abs(ours / theirs - 1) <= 1e-4))
    return results


def _check_greedy(folder: Path, reference: _Reference) -> bool:
    question = "Why is the sea salty?"
    prompt = reference.ids([{"role": "user", "content": question}], prompt=True)
    theirs = _load(folder).generate(
        torch.tensor([prompt]), max_new_tokens=_NEW_TOKENS, do_sample=False, repetition_penalty=1.0
    )
    flags = [f"--prompt={question}", "--temperature=0", f"--max_tokens={_NEW_TOKENS}"]
    ours = _run("GENERATE", "--json", "--chat", f"--model={folder}", *flags)[0]["ids"]
    return _report(f"{len(ours)} greedy tokens", ours == theirs[0, len(prompt) :].tolist())


def _check_lora(folder: Path, data: Path, examples: list[Example], scratch: Path) -> list[bool]:
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(_load(folder), config).eval()
    model.save_pretrained(str(scratch / "start"))
    flags = f"""--steps={_STEPS} --batch={_BATCH} --lr={_RATE} --warmup=0 --lr_schedule=constant
        --pipeline=2 --nopack --noshuffle --valid_fraction=0 --sample=0 --dropout=0
        --precision=fp32""".split()
    out = scratch / "run"
    _run(
        "TRAIN",
        f"--init={folder}",
        f"--adapter={scratch}/start",
        f"--data={data}",
        f"--out={out}",
        *flags,
    )

    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=_RATE, weight_decay=0.1)
    results = []
    for step, line in enumerate((out / "metrics.jsonl").read_text().splitlines()):
        optimizer.zero_grad()
        loss = _loss(model, examples[step * _BATCH : (step + 1) * _BATCH])
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        ours, theirs = json.loads(line)["loss"], loss.item()
        what = f"LoRA step {step + 1}: {ours:.6f}, against {theirs:.6f}"
        results.append(_report(what, abs(ours / theirs - 1) <= 1e-3))
    with torch.no_grad():
        loaded = peft.PeftModel.from_pretrained(_load(folder), out / "adapter")
        ours, theirs = (_loss(each, examples[:_BATCH]).item() for each in [loaded, model])
    what = f"the adapter, loaded by PEFT: {ours:.6f}, against {theirs:.6f}"
    results.append(_report(what, abs(ours / theirs - 1) <= 1e-3))
    size = sum(path.stat().st_size for path in (out / f"checkpoints/step-{_STEPS}").iterdir())
    print(f"The checkpoint takes {size / 2**20:.1f} MiB.")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a folder or a Hub name")
    parser.add_argument("data", type=Path, help="JSON Lines of short chats")
    flags = parser.parse_args()
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    transformers.logging.disable_progress_bar()
    folder = Path(flags.model)
    if not folder.is_dir():
        files = ["*.json", "*.jinja", "model*.safetensors"]
        folder = Path(huggingface_hub.snapshot_download(flags.model, allow_patterns=files))

    reference = _Reference(folder)
    lines = flags.data.read_bytes().splitlines()
    examples = [reference.example(json.loads(line)["messages"]) for line in lines if line.strip()]
    if len(examples) < _STEPS * _BATCH:
        parser.error(f"{flags.data} needs at least {_STEPS * _BATCH} chats")
    ours = _run("TOKENIZE", "--json", folder, flags.data)
    results = [_report(f"the ids and masks of {len(examples)} chats", ours == examples)]
    results += _check_loss(folder, flags.data, examples)
    results.append(_check_greedy(folder, reference))
    with tempfile.TemporaryDirectory() as scratch:
        results += _check_lora(folder, flags.data, examples, Path(scratch))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
