"""Round trips with Python in every written format, and the `ckpt` tool."""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
import unittest
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

torch.set_num_threads(1)  # The ranks are forked, which a thread pool would not survive.

COMMON_DTYPES = [
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "complex64",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint64",
    "uint32",
    "uint16",
    "uint8",
    "bool",
]
RARE_DTYPES = [
    "complex128",
    "complex32",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
    "bits16",
]


def of_dtypes(names):
    def make(dtype):
        return torch.randint(
            2 if dtype == torch.bool else 256, (3, 2 * dtype.itemsize), dtype=torch.uint8
        ).view(dtype)

    return {name: make(getattr(torch, name)) for name in names}


def dense_tensors():
    return of_dtypes(COMMON_DTYPES) | {
        "scalar": torch.tensor(1.5),
        "empty": torch.empty(0, 3),
        'a "name"\n.é': torch.ones(1),
        "transposed": torch.randn(4, 5).t(),
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "expanded": torch.randn(3, 1).expand(3, 4),
        "sliced": torch.randn(6, 6)[1:5:2, 2:],
        "conjugate": torch.randn(3, dtype=torch.complex64).conj(),
    }


def special_tensors():
    matrix = torch.randn(4, 6).relu()
    scales = torch.rand(4) + 0.1
    return {
        "coo": matrix.to_sparse(),
        "uncoalesced": torch.sparse_coo_tensor([[1, 1, 0]], [1.0, 2.0, 3.0], (3,)),
        "csr": matrix.to_sparse_csr(),
        "bsc": matrix.to_sparse_bsc((2, 2)),
        "per_tensor": torch.quantize_per_tensor(matrix, 0.1, 3, torch.quint8),
        "per_channel": torch.quantize_per_channel(
            matrix, scales.double(), torch.arange(4), 0, torch.qint8
        ),
        "packed": torch.quantize_per_channel(matrix, scales, torch.rand(4), 0, torch.quint4x2),
        "meta": torch.empty(2, 3, device="meta"),
    }


def plain_values():
    return {
        "ints": [0, -1, 255, 256, 65536, -(2**31) - 1, 2**63 - 1, -(2**63), 2**64, -(10**40)],
        "floats": (0.1, -0.0, float("inf")),
        "texts": ["", "é😀\n", "\udc80", b"", bytes(range(256))],
        "others": [
            None,
            True,
            False,
            (),
            [],
            {1, "a"},
            torch.bfloat16,
            torch.sparse_csr,
            torch.device("cuda", 1),
            1 + 2j,
        ],
    }


def raw(tensor):
    dense = tensor.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
    return dense.view(-1).view(torch.uint8).numpy().tobytes()


def blank(tree):
    """What `dcp.load` needs to fill: the same tree without its values."""
    if isinstance(tree, dict):
        return {key: blank(value) for key, value in tree.items()}
    if isinstance(tree, list) and any(isinstance(item, dict | torch.Tensor) for item in tree):
        return [blank(item) for item in tree]
    return torch.zeros(tree.shape, dtype=tree.dtype) if isinstance(tree, torch.Tensor) else None


def run(*words, program="BATON_CKPT", status=0):
    done = subprocess.run(
        [os.environ[program], *map(str, words)], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == status, f"{words} exited with {done.returncode}:\n{done.stderr}"
    return done


def two_ranks(rank, folder, weights):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(
        "gloo", store=dist.FileStore(str(folder / "store"), 2), rank=rank, world_size=2
    )
    mesh = init_device_mesh("cpu", (2,))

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


class Case(unittest.TestCase):
    def setUp(self):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def saved(self, value, name="python.pt"):
        torch.save(value, self.folder / name)
        return self.folder / name

    def assert_same(self, got, want, where=""):
        self.assertIs(type(got), type(want), where)
        if isinstance(want, dict):
            self.assertEqual(set(got), set(want), where)
            for key in want:
                self.assert_same(got[key], want[key], f"{where}/{key}")
        elif isinstance(want, list | tuple):
            self.assertEqual(len(got), len(want), where)
            for index, pair in enumerate(zip(got, want, strict=True)):
                self.assert_same(*pair, f"{where}/{index}")
        elif isinstance(want, torch.Tensor):
            for field in ("dtype", "shape", "layout", "device", "requires_grad"):
                self.assertEqual(getattr(got, field), getattr(want, field), f"{field} of {where}")
            if want.is_quantized:
                self.assertEqual(got.qscheme(), want.qscheme(), where)
                got, want = got.dequantize(), want.dequantize()
            if not want.is_meta:
                self.assertEqual(raw(got.to_dense()), raw(want.to_dense()), where)
        else:
            self.assertEqual(got, want, where)


class TorchSaveTest(Case):
    def round_trips(self, value):
        """Streamed from the file and written from memory, each loaded with and without mmap."""
        source = self.saved(value)
        run("convert", "--strict", source, self.folder / "streamed.pt")
        run("memory", source, self.folder / "memory.pt", program="BATON_DRIVER")
        for name in ("streamed.pt", "memory.pt"):
            with zipfile.ZipFile(self.folder / name) as archive:
                self.assertIsNone(archive.testzip())
            for mmap in (False, True):
                yield torch.load(self.folder / name, weights_only=True, mmap=mmap)

    def test_every_dtype_and_stride(self):
        tensors = dense_tensors() | of_dtypes(RARE_DTYPES)
        for got in self.round_trips(tensors):
            self.assert_same(got, tensors)
            self.assertEqual(list(got), list(tensors))
            for key in ("transposed", "channels_last", "expanded"):
                self.assertEqual(got[key].stride(), tensors[key].stride())
            self.assertEqual(
                {tensor.untyped_storage().data_ptr() % 64 for tensor in got.values()}, {0}
            )

    def test_sparse_quantized_and_meta_tensors(self):
        tensors = special_tensors()
        for got in self.round_trips(tensors):
            self.assert_same(got, tensors)

    def test_plain_values_and_keys(self):
        value = plain_values() | {0: {}, (1, "a"): 2, None: 3, 1.5: 4, b"k": 5}
        for got in self.round_trips(value):
            self.assert_same(got, value)

    def test_views_still_share(self):
        base = torch.arange(24.0)
        value = [base[4:], base[6:18].view(3, 4).t(), base[5]]
        for got in self.round_trips(value):
            self.assert_same(got, value)
            got[0].zero_()
            self.assertEqual(got[1].sum() + got[2], 0)

    def test_a_tensor_as_a_key(self):
        base = torch.arange(6.0)
        run("convert", "--strict", self.saved({base[:2]: base[4:]}), self.folder / "baton.pt")
        self.assert_same(
            list(torch.load(self.folder / "baton.pt", weights_only=True).items()),
            [(base[:2], base[4:])],
        )

    def test_parameters(self):
        tied = torch.nn.Parameter(torch.ones(2))
        value = [
            tied,
            tied,
            torch.nn.Parameter(torch.ones(2), requires_grad=False),
            torch.ones(2, requires_grad=True),
        ]
        run("convert", self.saved(value), self.folder / "baton.pt")
        got = torch.load(self.folder / "baton.pt", weights_only=True)
        self.assert_same(got, value)
        self.assertIs(got[0], got[1])

    def test_model_and_optimizer_resume(self):
        def build():
            model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
            return model, torch.optim.AdamW(model.parameters())

        def step(model, optimizer):
            optimizer.zero_grad()
            model(batch).pow(3).sum().backward()
            optimizer.step()

        batch = torch.randn(5, 3)
        first, second = build(), build()
        step(*first)
        run(
            "convert",
            "--strict",
            self.saved([part.state_dict() for part in first]),
            self.folder / "baton.pt",
        )
        for part, state in zip(
            second, torch.load(self.folder / "baton.pt", weights_only=True), strict=True
        ):
            part.load_state_dict(state)
        step(*first)
        step(*second)
        self.assert_same(dict(second[0].state_dict()), dict(first[0].state_dict()))

    def test_more_than_65535_records(self):
        count = 66_000
        header = {
            str(i): {"dtype": "I32", "shape": [], "data_offsets": [4 * i, 4 * i + 4]}
            for i in range(count)
        }
        text = json.dumps(header).encode()
        source = self.folder / "many.safetensors"
        source.write_bytes(
            len(text).to_bytes(8, "little") + text + np.arange(count, dtype="<i4").tobytes()
        )
        run("convert", source, self.folder / "many.pt")
        reader = torch._C.PyTorchFileReader(str(self.folder / "many.pt"))
        self.assertEqual(len(reader.get_all_records()), count + 3)
        self.assertEqual(reader.get_record(f"data/{count - 1}"), (count - 1).to_bytes(4, "little"))


class SafetensorsTest(Case):
    def test_both_directions(self):
        tensors = dense_tensors()
        run(
            "memory", self.saved(tensors), self.folder / "baton.safetensors", program="BATON_DRIVER"
        )
        got = safetensors.torch.load_file(self.folder / "baton.safetensors")
        self.assert_same(got, tensors)
        with safetensors.safe_open(self.folder / "baton.safetensors", "pt") as file:
            self.assertEqual(file.metadata(), {"format": "pt", "note": 'a "quoted"\nline'})
        safetensors.torch.save_file(got, self.folder / "python.safetensors")
        run("convert", "--strict", self.folder / "python.safetensors", self.folder / "back.pt")
        self.assert_same(torch.load(self.folder / "back.pt", weights_only=True), tensors)

    def test_convert_keeps_or_names_the_metadata(self):
        source = self.folder / "python.safetensors"
        safetensors.torch.save_file({"x": torch.ones(1)}, source, {"author": "me"})
        run("convert", source, self.folder / "baton.safetensors")
        with safetensors.safe_open(self.folder / "baton.safetensors", "pt") as file:
            self.assertEqual(file.metadata()["author"], "me")
        self.assertIn("'author'", run("convert", source, self.folder / "baton.pt").stderr)

    def test_microscaling_dtypes(self):
        tensors = of_dtypes(["float8_e8m0fnu", "float4_e2m1fn_x2"])
        run("convert", "--strict", self.saved(tensors), self.folder / "baton.safetensors")
        self.assert_same(safetensors.torch.load_file(self.folder / "baton.safetensors"), tensors)

    def test_names_what_it_cannot_hold(self):
        weight, special = torch.randn(2), special_tensors()
        lost = {"epoch": 3, "wide": torch.zeros(1, dtype=torch.complex128), "meta": special["meta"]}
        changed = {
            "coo": special["coo"],
            "q": special["per_tensor"],
            "array": np.ones(2),
            "tied": weight,
        }
        source = self.saved({"model": {"w": weight}} | lost | changed)
        target = self.folder / "baton.safetensors"
        self.assertIn("'epoch'", run("convert", "--strict", source, target, status=1).stderr)
        self.assertFalse(target.exists())
        notes = run("convert", source, target).stderr
        for key in ["model", *lost, *changed]:
            self.assertIn(f"ckpt: '{key}' ", notes)
        want = {"model.w": weight, "tied": weight, "array": torch.ones(2).double()}
        want |= {"coo": special["coo"].to_dense(), "q": special["per_tensor"].dequantize()}
        self.assert_same(safetensors.torch.load_file(target), want)


class DcpTest(Case):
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
        fork = multiprocessing.get_context("fork")
        ranks = [
            fork.Process(target=two_ranks, args=(rank, self.folder, weights)) for rank in range(2)
        ]
        for rank in ranks:
            rank.start()
            self.addCleanup(rank.kill)
        for rank in ranks:
            rank.join(120)
            self.assertEqual(rank.exitcode, 0)
        self.assertEqual(len(list((self.folder / "python").glob("*.distcp"))), 2)
        run("convert", self.folder / "python", self.folder / "merged.pt")
        self.assert_same(
            torch.load(self.folder / "merged.pt", weights_only=True), {"model": weights, "step": 3}
        )
        run("convert", "--key=model", self.folder / "python", self.folder / "merged.safetensors")
        self.assert_same(safetensors.torch.load_file(self.folder / "merged.safetensors"), weights)


class ToolTest(Case):
    def test_ls_json(self):
        tensors = dense_tensors()
        lines = run("ls", "--json", "--crc32", self.saved({"a": [tensors]})).stdout.splitlines()
        want = [
            {
                "name": f"a.0.{key}",
                "dtype": str(t.dtype)[6:],
                "shape": list(t.shape),
                "crc32": zlib.crc32(raw(t)),
            }
            for key, t in tensors.items()
        ]
        self.assertEqual([json.loads(line) for line in lines], want)
        meta = json.loads(
            run("ls", "--json", "--crc32", self.saved(torch.empty(2, device="meta"))).stdout
        )
        self.assertEqual(meta, {"name": "", "dtype": "float32", "shape": [2], "crc32": None})

    def test_ls_tree(self):
        value = {
            "model": {"w": torch.ones(16, 32), "\x1b[2J": torch.ones(2)},
            "args": argparse.Namespace(lr=0.5),
        }
        self.assertEqual(
            [" ".join(line.split()) for line in run("ls", self.saved(value)).stdout.splitlines()],
            [
                "model dict with 2 tensors 2.0 KiB",
                "w float32[16, 32] 2.0 KiB",
                r"\x1b[2J float32[2] 8 B",
                "args argparse.Namespace",
                "lr 0.5",
                "2 tensors, 514 elements, 2.0 KiB",
            ],
        )

    def test_damage_fails_verify_and_is_not_converted(self):
        path = self.saved({"x": torch.full((4096,), ord("x"), dtype=torch.uint8)})
        self.assertIn("OK", run("verify", path).stdout)
        path.write_bytes(path.read_bytes().replace(b"xxxxxxxx", b"xxxxyxxx", 1))
        self.assertIn("python.pt", run("verify", path, status=1).stderr)
        for target in ("out.pt", "out.safetensors"):
            self.assertIn("python.pt", run("convert", path, self.folder / target, status=1).stderr)
        self.assertEqual(os.listdir(self.folder), ["python.pt"])
        run("convert", "--nocheck_crc", path, self.folder / "out.pt")

    def test_diff(self):
        big = torch.zeros(1, 3, 600_000)
        same = special_tensors() | {
            "nan": float("nan"),
            "nans": torch.full((2,), torch.nan),
            "set": {1, 2},
        }
        first = self.saved(
            same | {"big": big, "step": 1, "a": 0, "shape": torch.ones(2)}, "first.pt"
        )
        big[0, 0, 5], big[0, 2, -1] = 0.25, 0.5
        second = self.saved(
            same | {"big": big, "step": 2, "b": 0, "shape": torch.ones(3)}, "second.pt"
        )
        self.assertEqual(run("diff", first, first).stdout, "no differences\n")
        self.assertEqual(
            run("diff", first, second, status=1).stdout.splitlines(),
            [
                "big: 2 of 1,800,000 elements differ, by up to 0.5",
                "step: 1 against 2",
                "a: only in the first",
                "shape: float32[2] against float32[3]",
                "b: only in the second",
            ],
        )
        found = json.loads(
            run("diff", "--json", "--key=big", "--atol=0.3", first, second, status=1).stdout
        )
        self.assertIn("1 of", found["difference"])
        run("diff", "--key=big", "--atol=0.5", first, second)

    def test_diff_across_formats(self):
        source = self.saved({"model": dense_tensors()})
        run("convert", source, self.folder / "x.safetensors")
        run("diff", source, self.folder / "x.safetensors")

    def test_objects_become_dicts_that_weights_only_loads(self):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2))
        source = self.saved({"args": argparse.Namespace(lr=0.5, cls=torch.nn.ReLU), "model": model})
        self.assertIn(
            "'args' is an object of type", run("convert", source, self.folder / "x.pt").stderr
        )
        got = torch.load(self.folder / "x.pt", weights_only=True)
        self.assertEqual(got["args"], {"lr": 0.5, "cls": "torch.nn.modules.activation.ReLU"})
        self.assert_same(got["model"]["0"]["weight"], model[0].weight)

    def test_an_interrupted_convert_leaves_nothing(self):
        source = self.saved({"x": torch.zeros(1).expand(1 << 30)})
        command = [os.environ["BATON_CKPT"], "convert", source, self.folder / "x.safetensors"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while len(os.listdir(self.folder)) == 1 and process.poll() is None:
                time.sleep(0.001)
            process.send_signal(signal.SIGINT)
        self.assertEqual(process.returncode, 130)
        self.assertEqual(os.listdir(self.folder), ["python.pt"])

    def test_usage(self):
        source = self.saved({"a": 1})
        for words in [
            (),
            ("ls",),
            ("cat", source),
            ("convert", source, "x.zip"),
            ("diff", "--atol=-1", source, source),
        ]:
            run(*words, status=2)
        self.assertIn("absent.pt", run("ls", self.folder / "absent.pt", status=1).stderr)
        self.assertIn("its keys are ['a']", run("ls", "--key=b", source, status=1).stderr)


if __name__ == "__main__":
    unittest.main()
