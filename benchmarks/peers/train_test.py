"""Every peer trains the same model: its losses and norms are those of one plain process."""

import json
import multiprocessing
import os
import pathlib
import tempfile
import unittest

import numpy
import torch
import torch.distributed as dist

# Imported once here, for the forked ranks to inherit.
import torch.distributed.pipelining

from benchmarks.peers import train

TWO_RANKS = [
    "",
    "--tuned",
    "--fully_shard",
    "--fully_shard --tuned",
    "--tensor_parallel",
    "--tensor_parallel --tuned",
    "--schedule=1f1b --partition=3,3",
    "--schedule=1f1b --partition=5,1 --tuned",
    "--schedule=gpipe --partition=1,5 --tuned",
    "--schedule=interleaved --partition=2,1,1,2 --tuned",
    "--schedule=interleaved_zb --partition=2,1,2,1 --tuned",
    "--schedule=zb_v --partition=1,2,2,1 --tuned",
    "--schedule=zb_v --partition=2,1,1,2",
]


def curve(folder, extra):
    # The rate is high and the clip low, so that a wrong gradient shows in the next loss.
    flags = "--layers=4 --width=16 --heads=2 --vocab=50 --context=8 --batch=8 --steps=4"
    flags += f" --lr=0.01 --clip=0.5 {extra}"
    lines = train.train(train.parse([f"--data={folder}/data.bin", "--out=", *flags.split()]))
    return [[line["loss"], line["grad_norm"]] for line in lines]


def run_rank(folder, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    curves = {extra: curve(folder, extra) for extra in TWO_RANKS}
    (folder / f"{rank}.json").write_text(json.dumps(curves))
    dist.destroy_process_group()


class TrainTest(unittest.TestCase):
    def test_every_layout_matches_one_process(self):
        torch.set_num_threads(1)
        folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        numpy.random.default_rng(0).integers(0, 20, 300).astype("<u2").tofile(folder / "data.bin")
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run_rank, args=(folder, r), daemon=True) for r in range(2)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(timeout=120)
            self.assertEqual(rank.exitcode, 0)

        expected = curve(folder, "")
        self.assertLess(expected[-1][0], expected[0][0])
        self.assertGreater(expected[0][1], 0.5, "the first step must be clipped")
        numpy.testing.assert_allclose(curve(folder, "--tuned"), expected, rtol=1e-4)
        for rank in range(2):
            curves = json.loads((folder / f"{rank}.json").read_text())
            for extra in TWO_RANKS:
                with self.subTest(rank=rank, flags=extra):
                    numpy.testing.assert_allclose(curves[extra], expected, rtol=1e-4)


if __name__ == "__main__":
    unittest.main()
