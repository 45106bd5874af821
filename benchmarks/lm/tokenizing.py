"""Tokenizes the same text with //lm:tokenize and with the `tokenizers` library, on the same cores.

Each side reads a tokenizer and a file, and writes uint16 tokens, which must be equal. Baton's time
is its whole process's, with an empty cache. The library's leaves out the start of Python, and uses
the size of part that was fastest on a small file. CPU time and peak memory are the process's.
"""

import argparse
import dataclasses
import filecmp
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

_PART_CHARACTERS = [1 << 9, 1 << 12, 1 << 15]


@dataclasses.dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mib: float


def run(*command: str | Path, **environment: str) -> Cost:
    """A program that prints a number has timed itself."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout is not None and process.stderr is not None
        log, printed = process.stderr.read(), process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(log.decode(errors="replace"))
    seconds = float(printed) if printed else time.perf_counter() - start
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def run_baton(model: Path, text: Path, tokens: Path) -> Cost:
    with tempfile.TemporaryDirectory() as cache:
        return run(os.environ["TOKENIZE"], model, text, tokens, BATON_CACHE=cache)


def run_library(model: Path, text: Path, tokens: Path, part_characters: int) -> Cost:
    peer = Path(__file__).with_name("tokenizing_peer.py")
    arguments = (model, text, tokens, str(part_characters))
    return run(sys.executable, peer, *arguments, TOKENIZERS_PARALLELISM="true")


def write_text(path: Path, mib: int) -> None:
    """Joins the sources of the installed Python libraries: code, with English comments."""
    with path.open("w", encoding="utf-8") as out:
        for folder, folders, names in os.walk(sysconfig.get_path("stdlib")):
            folders.sort()
            for name in sorted(name for name in names if name.endswith(".py")):
                out.write(Path(folder, name).read_text(encoding="utf-8", errors="replace"))
                if out.tell() >= mib << 20:
                    return
    raise SystemExit(f"the Python libraries hold less than {mib} MiB of text")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder with a byte-level tokenizer.json of uint16 ids")
    parser.add_argument("--mib", type=int, nargs="+", default=[16, 64], help="the files' sizes")
    options = parser.parse_args()
    model = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), options.model)
    print(f"On {len(os.sched_getaffinity(0))} cores")
    print(f"{'':<32}{'MiB':>6}{'seconds':>9}{'MiB/s':>8}{'CPU s':>8}{'peak MiB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        text, ours, theirs = (Path(folder, name) for name in ["text.txt", "a.bin", "b.bin"])
        write_text(text, 2)
        best = min(_PART_CHARACTERS, key=lambda n: run_library(model, text, theirs, n).seconds)
        for mib in options.mib:
            write_text(text, mib)
            baton = run_baton(model, text, ours)
            library = run_library(model, text, theirs, best)
            if not filecmp.cmp(ours, theirs, shallow=False):
                raise SystemExit("the two programs' tokens differ")
            for name, cost in [("Baton", baton), (f"tokenizers, in parts of {best}", library)]:
                speed = text.stat().st_size / 2**20 / cost.seconds
                print(
                    f"{name:<32}{mib:>6}{cost.seconds:>9.2f}{speed:>8.1f}"
                    f"{cost.cpu_seconds:>8.2f}{cost.peak_mib:>10.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
