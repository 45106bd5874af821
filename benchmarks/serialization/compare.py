"""Opens, loads and converts the same checkpoints with Baton and with Python, side by side.

PyTorch writes every input. Times are the best of several runs from the page cache, inside a running
process, with LibTorch's default number of threads on both sides. At full size it needs 8 GiB of
disk and 6 GiB of memory.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from lightning.fabric.utilities.load import _lazy_load
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save


def row(task: str, baton: str, python: str, remark: str) -> None:
    print(f"{task:<42} {baton:>12} {python:>12}  {remark}", flush=True)


def time_row(task: str, baton: float, python: float, peer: str) -> None:
    row(
        task,
        f"{baton * 1e3:,.1f} ms",
        f"{python * 1e3:,.1f} ms",
        f"{python / baton:.2f}x the speed of {peer}",
    )


def probe(*words: object) -> float:
    return float(subprocess.check_output([os.environ["BATON_PROBE"], *map(str, words)]))


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def memory_mib(field: str) -> float:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    if match is None:
        raise SystemExit("the kernel reports no memory use")
    return int(match[1]) / 1024


def time_open(folder: Path, count: int, repeats: int) -> tuple[float, float]:
    path = folder / f"{count}.pt"
    torch.save({f"layers.{i}.weight": torch.ones(4, 4) for i in range(count)}, path)
    baton = probe("open", f"--repeats={repeats}", path)
    python = best_seconds(lambda: _lazy_load(path), repeats)
    time_row(f"open {count:,} tensors", baton, python, "Lightning's lazy load")
    return baton, python


def compare_open(folder: Path, scale: float) -> None:
    count = max(1, round(20_000 * scale))
    few, many = time_open(folder, count, repeats=5), time_open(folder, 10 * count, repeats=2)
    row(
        "time for 10 times the tensors",
        f"{many[0] / few[0]:.1f}x",
        f"{many[1] / few[1]:.1f}x",
        "10x is linear",
    )
    # From the second run on, the small file reuses memory that the large one must fault in anew.
    first = [
        min(probe("open", "--repeats=1", folder / f"{n}.pt") for _ in range(5))
        for n in (count, 10 * count)
    ]
    row(
        "the same, for a process's first open",
        f"{first[1] / first[0]:.1f}x",
        "",
        f"{first[0] * 1e3:,.1f} ms and {first[1] * 1e3:,.1f} ms",
    )


def compare_load(folder: Path, scale: float) -> None:
    count = max(1, round(256 * scale))
    path = folder / "weights.pt"
    tensors = {f"layers.{i}.weight": torch.full((1024, 1024), float(i)) for i in range(count)}
    torch.save(tensors, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())  # Or writing it back would slow whoever goes first.

    def load() -> object:
        saved = torch.load(path, mmap=True, weights_only=True)
        for name, tensor in tensors.items():
            tensor.copy_(saved[name])
        return saved

    python = best_seconds(load, repeats=7)
    peer = "torch.load(mmap=True) and copies"
    time_row(
        f"load {4 * count:,} MiB into tensors",
        probe("load", "--repeats=7", "--nocheck_crc", path),
        python,
        peer,
    )
    time_row(
        "the same, with Baton checking CRCs",
        probe("load", "--repeats=7", path),
        python,
        "that, unchecked",
    )


def compare_convert(folder: Path, scale: float) -> None:
    rows, columns, count = max(1, round(16_384 * scale)), 8192, 8
    source, target = folder / "dcp", folder / "merged.pt"
    dcp.save(
        {f"w{i}": torch.full((rows, columns), float(i)) for i in range(count)}, checkpoint_id=source
    )

    baton = probe("convert", source, target)
    merged = torch.load(target, mmap=True, weights_only=True)
    if not all(merged[f"w{i}"].aminmax() == (i, i) for i in range(count)):
        raise SystemExit("PyTorch reads other values from the converted file")
    del merged
    target.unlink()

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = memory_mib("VmRSS")
    dcp_to_torch_save(source, target)
    python = memory_mib("VmHWM") - before
    task = f"memory added to convert a {rows * columns * count * 4 >> 20:,} MiB DCP"
    row(task, f"{baton:,.0f} MiB", f"{python:,.0f} MiB", "against dcp_to_torch_save")


def main() -> None:
    comparisons = {"open": compare_open, "load": compare_load, "convert": compare_convert}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=comparisons, help="run one comparison")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every count and size")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    row(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads", "Baton", "Python", "")
    for name, compare in comparisons.items():
        if args.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                compare(Path(folder), args.scale)


if __name__ == "__main__":
    main()
