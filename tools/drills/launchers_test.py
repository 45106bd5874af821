"""The trainer under torchrun and with Slurm's variables, and its checkpoints under PyTorch."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

from tools import ports

FLAGS = [
    "--layers=2",
    "--width=32",
    "--heads=2",
    "--context=16",
    "--batch=8",
    "--microbatch=3",
    "--dropout=0.1",
    "--steps=4",
    "--sample=0",
    "--valid_fraction=0",
]

# A worker of torchrun that trains, and at its first start then runs a last command. Its arguments
# are a file that receives the restart count of each start, that command, and the trainer's.
WORKER = """
starts=$1 afterwards=$2
shift 2
echo "$TORCHELASTIC_RESTART_COUNT" >>"$starts"
if [[ $(wc -l <"$starts") -gt 1 ]]; then exec "$@"; fi
"$@" --steps=2 && exec $afterwards
"""


def command(flags):
    out = Path(tempfile.mkdtemp(dir=os.environ["TEST_TMPDIR"]))
    return [os.environ["TRAIN"], *FLAGS, *flags.split(), f"--out={out}"], out


def losses(out):
    return [json.loads(line)["loss"] for line in (out / "metrics.jsonl").read_text().splitlines()]


def load(out):
    """What torch.distributed.checkpoint reads from a run's last checkpoint."""
    folder = out / "checkpoints/step-4"
    shapes = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    weight = shapes["model.embed.tokens"].size
    moments = {"exp_avg": torch.empty(weight), "step": torch.empty(())}
    state = {
        "model": {"embed.tokens": torch.empty(weight)},
        "optimizer": {"state": {"embed.tokens": moments}},
        "baton": {"format_version": 0, "step": 0},
    }
    dcp.load(state, checkpoint_id=folder, no_dist=True)
    return state


class LaunchersTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        alone, cls.alone = command("--pipeline=1")
        subprocess.run(alone, check=True)

    def test_torchrun_and_the_checkpoint_in_python(self):
        train, out = command("--pipeline=2 --data_parallel=2 --shard_optimizer --schedule=1f1b")
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
        rendezvous = ["--master-addr=127.0.0.1", f"--master-port={ports.reserve()}"]
        subprocess.run([*torchrun, *rendezvous, "--no-python", *train], check=True)
        torch.testing.assert_close(losses(out), losses(self.alone), rtol=1e-4, atol=0)

        state = load(out)
        self.assertEqual(state["baton"], {"format_version": 1, "step": 4})
        self.assertEqual(state["optimizer"]["state"]["embed.tokens"]["step"], 4)
        torch.testing.assert_close(state, load(self.alone), rtol=1e-3, atol=1e-5)

    def test_torchrun_agents_that_count_restarts_differently(self):
        train, out = command("--pipeline=2 --timeout=60s")
        folder = Path(tempfile.mkdtemp(dir=os.environ["TEST_TMPDIR"]))
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=1"]
        torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{ports.reserve()}"]
        torchrun += ["--local-addr=127.0.0.1", "--no-python", "bash", "-c", WORKER, "worker"]
        # One agent sees its worker fail. The other's is still busy, so it only sees a new member.
        agents = [
            subprocess.Popen([*torchrun, folder / name, afterwards, *train])
            for name, afterwards in [("failing", "false"), ("busy", "sleep 600")]
        ]
        codes = [agent.wait() for agent in agents]
        self.assertEqual((folder / "failing").read_text().split(), ["0", "1"])
        self.assertEqual((folder / "busy").read_text().split()[:2], ["0", "0"])
        self.assertEqual(codes, [0, 0])
        self.assertEqual(len(losses(out)), 4)

    def test_slurm_variables(self):
        train, out = command("--pipeline=2")
        step = {
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_STEP_NUM_NODES": "1",
            "MASTER_PORT": str(ports.reserve()),
        }
        ranks = [subprocess.Popen(train, env=os.environ | step | {"SLURM_PROCID": r}) for r in "01"]
        self.assertEqual([rank.wait() for rank in ranks], [0, 0])
        torch.testing.assert_close(losses(out), losses(self.alone), rtol=1e-4, atol=0)


if __name__ == "__main__":
    unittest.main()
