"""Round trips with Python through `torch.distributed.checkpoint` folders."""

import multiprocessing
import os
import unittest

import safetensors
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from serialization.round_trip.cases import Case, dense_tensors, plain_values, raw, run


def blank(tree):
    """What `dcp.load` needs to fill: the same tree without its values."""
    if isinstance(tree, dict):
        return {key: blank(value) for key, value in tree.items()}
    if isinstance(tree, list) and any(isinstance(item, dict | torch.Tensor) for item in tree):
        return [blank(item) for item in tree]
    return torch.zeros(tree.shape, dtype=tree.dtype) if isinstance(tree, torch.Tensor) else None


def join_mesh(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(
        "gloo", store=dist.FileStore(str(folder / "store"), 2), rank=rank, world_size=2
    )
    return init_device_mesh("cpu", (2,))


def own_bytes(rank):
    return torch.full((64,), ord("a") + rank, dtype=torch.uint8)


def uncoordinated_ranks(rank, folder, weight):
    weight = distribute_tensor(weight, join_mesh(rank, folder), [Shard(0)])
    state = {"weight": weight, "own": own_bytes(rank), "note": f"rank {rank}"}
    dcp.save(state, checkpoint_id=folder / "python", use_collectives=False)
    dist.barrier()
    dist.destroy_process_group()


def two_ranks(rank, folder, weights):
    mesh = join_mesh(rank, folder)

    def spread(tensors, *placements):
        return {
            key: distribute_tensor(t, mesh, [p])
            for (key, t), p in zip(tensors.items(), placements, strict=True)
        }

    dcp.save(
        {"model": spread(weights, Shard(0), Shard(1), Replicate(), Shard(0)), "step": 3},
        checkpoint_id=folder / "python",
    )
    if rank == 0:
        run("convert", "--strict", "--to=dcp", folder / "python", folder / "baton")
    dist.barrier()
    state = {
        "model": spread(blank(weights), Shard(1), Shard(0), Shard(0), Replicate()),
        "step": None,
    }
    dcp.load(state, checkpoint_id=folder / "baton")
    assert state["step"] == 3
    for key, tensor in state["model"].items():
        assert torch.equal(tensor.full_tensor(), weights[key]), key
    dist.destroy_process_group()


def hugging_face_ranks(rank, folder, weights):
    mesh = join_mesh(rank, folder)
    placements = {"rows": Shard(0), "columns": Shard(1), "one": Shard(0)}
    state = {
        key: distribute_tensor(tensor, mesh, [placements.get(key, Replicate())])
        for key, tensor in weights.items()
    }
    files = {key: 1 + index % 2 for index, key in enumerate(weights)}
    writer = dcp.HuggingFaceStorageWriter(str(folder / "python"), files, save_distributed=True)
    dcp.save(state, storage_writer=writer)
    dist.destroy_process_group()


class DcpTest(Case):
    def run_ranks(self, work, argument):
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=work, args=(rank, self.folder, argument)) for rank in range(2)]
        for rank in ranks:
            rank.start()
            self.addCleanup(rank.kill)
        for rank in ranks:
            rank.join(120)
            self.assertEqual(rank.exitcode, 0)

    def test_both_directions(self):
        state = plain_values() | {
            "model": dense_tensors(),
            "optimizer": {
                "state": {"h.0": {"step": torch.tensor(2.0)}},
                "groups": [{"lr": 0.1, "params": [0, 1]}],
            },
            "tensors": [torch.ones(2), [torch.zeros(1), 5]],
        }
        run("convert", "--strict", "--to=dcp", self.saved(state), self.folder / "baton")
        got = blank(state)
        dcp.load(got, checkpoint_id=self.folder / "baton")
        self.assert_same(got, state)
        dcp.save(got, checkpoint_id=self.folder / "python")
        run("convert", "--strict", self.folder / "python", self.folder / "back.pt")
        self.assert_same(torch.load(self.folder / "back.pt", weights_only=True), state)

    def test_shards_of_three_baton_ranks(self):
        run("shards", self.folder / "baton", program="BATON_DRIVER")
        model = {"h.0.weight": torch.arange(35.0).view(5, 7)} | {
            f"h.{i}.bias": torch.arange(i + 1) for i in range(3)
        }
        want = {"model": model, "step": 7, "groups": [{"betas": (0.9, 0.99)}]}
        got = blank(want)
        dcp.load(got, checkpoint_id=self.folder / "baton")
        self.assert_same(got, want)
        dcp_to_torch_save(self.folder / "baton", self.folder / "merged.pt")
        self.assert_same(torch.load(self.folder / "merged.pt"), want)

    def test_dtensors_of_two_python_ranks(self):
        weights = {
            "h.rows": torch.randn(5, 4),
            "columns": torch.randn(4, 7),
            "all": torch.randn(3),
            "one": torch.ones(1),
        }
        self.run_ranks(two_ranks, weights)
        self.assertEqual(len(list((self.folder / "python").glob("*.distcp"))), 2)
        run("convert", self.folder / "python", self.folder / "merged.pt")
        self.assert_same(
            torch.load(self.folder / "merged.pt", weights_only=True), {"model": weights, "step": 3}
        )
        run("convert", "--key=model", self.folder / "python", self.folder / "merged.safetensors")
        self.assert_same(safetensors.torch.load_file(self.folder / "merged.safetensors"), weights)

    def test_unconsolidated_slices_in_safetensors(self):
        shapes = {"rows": (5, 4), "columns": (4, 7), "all": (3,), "one": (1,), "scalar": ()}
        weights = {key: torch.randn(shape) for key, shape in shapes.items()}
        self.run_ranks(hugging_face_ranks, weights)
        folder = self.folder / "python"
        run("verify", folder)
        run("convert", "--strict", folder, self.folder / "merged.pt")
        self.assert_same(torch.load(self.folder / "merged.pt", weights_only=True), weights)
        shards = sorted(folder.glob("shard-*"))
        self.assertEqual(len(shards), 4)
        for shard in shards:
            self.assertIn("slices", run("ls", shard, status=1).stderr)
        shards[0].unlink()
        self.assertIn("chunks are missing", run("ls", folder, status=1).stderr)
        renamed = shards[2].rename(self.folder / "model.safetensors")
        self.assertIn("slices", run("ls", renamed, status=1).stderr)
        self.assertIn("file 1 of 2 is missing", run("ls", folder, status=1).stderr)

    def test_whole_tensors_of_the_same_writer(self):
        weights, folder = {"w": torch.randn(5, 4)}, self.folder / "python"
        dcp.save(weights, storage_writer=dcp.HuggingFaceStorageWriter(str(folder)))
        for source in [folder, *folder.glob("*.safetensors")]:
            run("diff", source, self.saved(weights))

    def test_ranks_that_do_not_coordinate(self):
        weight, folder = torch.randn(5, 4), self.folder / "python"
        self.run_ranks(uncoordinated_ranks, weight)
        self.assertFalse((folder / ".metadata").exists())
        run("convert", "--strict", folder, self.folder / "merged.pt")
        self.assert_same(
            torch.load(self.folder / "merged.pt", weights_only=True),
            {"weight": weight, "own": own_bytes(0), "note": "rank 0"},
        )
        run("verify", folder)
        shard = folder / "__1_0.distcp"
        intact = shard.read_bytes()
        for copy in (raw(own_bytes(1)), b"rank 1"):
            shard.write_bytes(intact.replace(copy, copy[:-1] + b"?"))
            self.assertIn(shard.name, run("verify", folder, status=1).stderr)


if __name__ == "__main__":
    unittest.main()
