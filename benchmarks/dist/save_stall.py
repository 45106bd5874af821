"""How long a save holds up training on `distil`, beside PyTorch's dcp.save and dcp.async_save.

Baton's stall is the time that its training thread spends starting a save or waiting for one, from
its trace. The background thread also competes for the cores, so the time that a save adds to the
next steps is shown too.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp

WIDTH, VOCAB, LAYERS = 768, 50257, 6
MODEL = f"--layers={LAYERS} --width={WIDTH} --heads=12 --vocab={VOCAB} --context=128".split()


def baton(folder: Path) -> dict[str, float]:
    np.random.default_rng(0).integers(VOCAB, size=50_000).astype("<u2").tofile(
        folder / "tokens.bin"
    )
    flags = (
        "--batch=8 --microbatch=1 --steps=10 --save_every=3 --trace --sample=0 --valid_fraction=0"
    )
    out = folder / "run"
    command = [os.environ["TRAIN"], *MODEL, *flags.split(), f"--data={folder}/tokens.bin"]
    subprocess.run([*command, f"--out={out}"], check=True)
    events = json.loads((out / "trace.json").read_text())["traceEvents"]
    held: dict[int, float] = {}
    for event in events:
        if event["name"] in ("start saving", "wait for the copy"):
            held[event["pid"]] = held.get(event["pid"], 0) + event["dur"] / 1e6
    ends = [json.loads(line)["time"] for line in (out / "metrics.jsonl").read_text().splitlines()]
    seconds = dict(enumerate(np.diff(ends), start=2))
    plain = statistics.median(seconds[step] for step in (2, 3, 6, 9))
    slowed = statistics.median(seconds[step] + seconds[step + 1] for step in (4, 7))
    return {"Baton: stall": max(held.values()) / 3, "Baton: added to the steps": slowed - 2 * plain}


def python_rank(rank: int, folder: Path) -> None:
    """Saves what a rank of the same pipeline holds: the blocks, or the tied embedding."""
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    block = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
    shapes = block * LAYERS if rank == 1 else [(VOCAB, WIDTH)]
    parts = ("weight", "exp_avg", "exp_avg_sq")
    state = {f"{rank}.{i}.{p}": torch.rand(shape) for i, shape in enumerate(shapes) for p in parts}
    times: dict[str, list[float]] = {"dcp.save": [], "dcp.async_save": []}
    for trial in range(3):
        for name, samples in times.items():
            dist.barrier()
            start = time.perf_counter()
            save = dcp.save if name == "dcp.save" else dcp.async_save
            pending = save(state, checkpoint_id=folder / f"{name}-{trial}")
            samples.append(time.perf_counter() - start)
            if name == "dcp.async_save":
                pending.result()
    medians = {f"Python: {name} stall": statistics.median(t) for name, t in times.items()}
    (folder / f"python-{rank}.json").write_text(json.dumps(medians))
    dist.destroy_process_group()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        figures = baton(folder)
        mp.spawn(python_rank, args=(folder,), nprocs=2)
        ranks = [json.loads((folder / f"python-{rank}.json").read_text()) for rank in range(2)]
    figures |= {key: max(rank[key] for rank in ranks) for key in ranks[0]}
    for key, seconds in figures.items():
        print(f"{key:32} {seconds:7.3f} s a save")


if __name__ == "__main__":
    main()
