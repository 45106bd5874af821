"""Generates 128 greedy tokens from one model with //lm:generate, `transformers` and llama.cpp.

  ./bazelw run //benchmarks/lm:generating -- HuggingFaceTB/SmolLM2-135M-Instruct

Each figure is the median of alternating runs, and leaves out loading and the prompt. Run it on an
idle machine. llama.cpp is installed on first use. The model must be a tied `llama`.

Everyone loads an fp32 copy of the weights. In fp32, Baton also runs on them as they were published,
since it leaves a bf16 file's matrices in bf16.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

_TOKENS = 128
_PROMPT = "Once upon a time, in a village by the sea, there lived"
_CORES = len(os.sched_getaffinity(0))


def baton(folder: Path, precision: str) -> float:
    """Timed from the first text that it streams to the last."""
    command = [os.environ["GENERATE"], f"--model={folder}", f"--prompt={_PROMPT}"]
    command += [f"--precision={precision}", "--temperature=0", f"--max_tokens={_TOKENS + 1}"]
    arrivals = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout is not None
        while process.stdout.read(4096):
            arrivals.append(time.perf_counter())
    if process.returncode:
        sys.exit(process.returncode)
    return _TOKENS / (arrivals[-1] - arrivals[0])


@functools.cache
def _load(folder: Path, precision: str) -> Any:
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


class _Clock:
    """A streamer, which is given the prompt and then each new token."""

    def __init__(self) -> None:
        self.arrivals: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.arrivals.append(time.perf_counter())

    def end(self) -> None:
        pass


def python(folder: Path, precision: str) -> float:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    clock = _Clock()
    with torch.inference_mode():
        _load(folder, precision).generate(
            **tokenizer(_PROMPT, return_tensors="pt"),
            max_new_tokens=_TOKENS + 1,
            do_sample=False,
            streamer=clock,
        )
    return _TOKENS / (clock.arrivals[_TOKENS + 1] - clock.arrivals[1])


def llama_cpp(folder: Path, precision: str) -> float:
    """Its own benchmark, which feeds random tokens and so does no sampling."""
    install = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"], "tools/install_env")
    programs = Path(subprocess.check_output([install, "llama_cpp"], text=True).strip(), "bin")
    file = folder / f"{precision}.gguf"
    if not file.exists():
        writer = Path(__file__).with_name("write_gguf.py")
        subprocess.run([programs / "python", writer, folder, precision, file], check=True)
    flags = f"--n-prompt 0 --n-gen {_TOKENS} --threads {_CORES} --repetitions 1 --output json"
    printed = subprocess.check_output([programs / "llama-bench", "--model", file, *flags.split()])
    return float(json.loads(printed)[0]["avg_ts"])


def _copy_without_an_end(source: Path, folder: Path, dtype: torch.dtype | str) -> None:
    """With no end token, everyone generates all the tokens."""
    transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype).save_pretrained(folder)
    for path in source.glob("tokenizer*.json"):
        (folder / path.name).write_bytes(path.read_bytes())
    (folder / "generation_config.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": None}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a folder or a Hub name")
    parser.add_argument("--runs", type=int, default=3, help="default: 3")
    flags = parser.parse_args()
    source = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), flags.model)
    if not source.is_dir():
        files = ["*.json", "model*.safetensors"]
        source = Path(huggingface_hub.snapshot_download(flags.model, allow_patterns=files))
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(_CORES)
    print(f"Tokens per second on {_CORES} cores")
    with tempfile.TemporaryDirectory() as name:
        published, widened = Path(name, "published"), Path(name, "widened")
        _copy_without_an_end(source, published, "auto")
        _copy_without_an_end(source, widened, torch.float32)
        for precision in ["bf16", "fp32"]:
            contenders = {
                "Baton": functools.partial(baton, widened),
                "transformers": functools.partial(python, widened),
                "llama.cpp": functools.partial(llama_cpp, widened),
            }
            if precision == "fp32":
                contenders["Baton, as published"] = functools.partial(baton, published)
            rounds = [[run(precision) for run in contenders.values()] for _ in range(flags.runs)]
            for who, speeds in zip(contenders, zip(*rounds, strict=True), strict=True):
                print(f"  {precision}  {who:<21}{statistics.median(speeds):>7.1f}", flush=True)


if __name__ == "__main__":
    main()
