"""Downloads distilbert/distilgpt2, fine-tunes it on a text file, and checks it with `transformers`.

  ./bazelw run //examples/gpt:distilgpt2 -- input.txt --out=runs/distil --steps=100

Other flags go to //examples/gpt:train.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import numpy
import torch
import transformers

_MODEL = "distilbert/distilgpt2"
_FILES = ["*config.json", "merges.txt", "model.safetensors", "tokenizer.json", "vocab.json"]
_BATCH, _CONTEXT = 4, 128


def _run(*command: str | Path) -> None:
    # subprocess.run would kill the trainer on Ctrl-C, before it has saved.
    with subprocess.Popen(command) as child:
        handlers = {
            number: signal.signal(number, lambda received, _: child.send_signal(received))
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        code = child.wait()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if code:
        sys.exit(code if code > 0 else 128 - code)


def _check_tokens(model: str, text: Path, scratch: Path) -> list[int]:
    _run(os.environ["TOKENIZE"], model, text, scratch / "tokens.bin")
    tokens: list[int] = numpy.fromfile(scratch / "tokens.bin", "<u2").tolist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    if tokens != tokenizer.encode(text.read_bytes().decode(), verbose=False):
        sys.exit("The tokens differ from those of transformers.")
    print(f"All {len(tokens):,} tokens equal those of transformers.", flush=True)
    return tokens


def _first_loss(model: str | Path, tokens: list[int]) -> float:
    rows = torch.tensor(tokens[: _BATCH * _CONTEXT + 1]).unfold(0, _CONTEXT + 1, _CONTEXT)
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(model)(rows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).item()


def _check_first_loss(model: str, text: Path, tokens: list[int], scratch: Path) -> None:
    flags = f"--steps=1 --batch={_BATCH} --context={_CONTEXT} --dropout=0 --noshuffle --sample=0"
    paths = [f"--init={model}", f"--data={text}", f"--out={scratch}/run"]
    _run(os.environ["TRAIN"], *paths, *flags.split(), "--valid_fraction=0")
    ours = json.loads((scratch / "run/metrics.jsonl").read_text())["loss"]
    theirs = _first_loss(model, tokens)
    print(f"First loss: {ours:.6f} here, and {theirs:.6f} in transformers.", flush=True)
    if not abs(ours / theirs - 1) <= 1e-4:
        sys.exit("They differ by more than 1e-4 relative.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--out", type=Path, default="runs/distilgpt2", help="default: %(default)s")
    flags, others = parser.parse_known_args()
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    try:
        flags.text.read_bytes().decode()
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {flags.text} as UTF-8: {error}")
    transformers.logging.disable_progress_bar()

    model = huggingface_hub.snapshot_download(_MODEL, allow_patterns=_FILES)
    print(f"{_MODEL} is in {model}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        tokens = _check_tokens(model, flags.text, Path(scratch))
        if len(tokens) <= _BATCH * _CONTEXT:
            sys.exit(f"{flags.text} is too short: it needs more than {_BATCH * _CONTEXT} tokens.")
        _check_first_loss(model, flags.text, tokens, Path(scratch))

    paths = [f"--init={model}", f"--data={flags.text}", f"--out={flags.out}"]
    _run(os.environ["TRAIN"], *paths, *others)
    tuned = _first_loss(flags.out / "model", tokens)
    print(f"transformers loads the result, whose loss on that first batch is {tuned:.6f}.")


if __name__ == "__main__":
    main()
