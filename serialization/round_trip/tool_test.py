"""The `ckpt` tool, on files that Python wrote."""

import argparse
import collections
import json
import os
import signal
import subprocess
import time
import unittest
import zlib

import torch

from serialization.round_trip.cases import (
    Case,
    dense_tensors,
    raw,
    run,
    special_tensors,
)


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

    def test_convert_names_what_a_dict_loses(self):
        source = self.saved(
            {"model": torch.nn.Linear(2, 2).state_dict(), "steps": collections.Counter("a")}
        )
        notes = run("convert", "--to=dcp", source, self.folder / "dcp").stderr
        self.assertIn("'model' has the attribute '_metadata'", notes)
        self.assertIn("'steps' is a collections.Counter", notes)
        self.assertIn("'_metadata'", run("convert", source, self.folder / "x.safetensors").stderr)

    def test_tensors_that_are_attributes_of_tensors(self):
        for tensor in (torch.nn.Parameter(torch.ones(2)), torch.ones(2)):
            tensor.note, tensor.scale = "no tensor", torch.ones(8)
            first = self.saved({"p": tensor}, "first.pt")
            tensor.scale = torch.zeros(8)
            second = self.saved({"p": tensor}, "second.pt")
            self.assertRegex(run("ls", first).stdout, r"\n  scale +float32\[8\].*\n2 tensors")
            self.assertIn("p.scale: 8 of 8", run("diff", first, second, status=1).stdout)
            for target in (self.folder / "x.pt", self.folder / "x.safetensors"):
                self.assertIn(
                    "'p.scale'", run("convert", "--strict", first, target, status=1).stderr
                )
                self.assertIn("'p.scale'", run("convert", first, target).stderr)

    def test_limits(self):
        source = self.saved([[[torch.ones(1)]]])
        for flag in ("max_depth", "max_objects", "max_metadata_bytes"):
            for command in ("ls", "verify"):
                self.assertIn(flag, run(command, f"--{flag}=2", source, status=1).stderr)
            run("ls", f"--{flag}=1000", source)
            run("ls", f"--{flag}=-1", source, status=2)
        run("ls", "--max_decompressed_bytes=1GiB", source)

    def test_an_interrupted_convert_leaves_nothing(self):
        source = self.saved({"x": torch.zeros(1).expand(1 << 30)})
        command = [os.environ["BATON_CKPT"], "convert", source, self.folder / "x.safetensors"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while len(os.listdir(self.folder)) == 1 and process.poll() is None:
                time.sleep(0.001)
            process.send_signal(signal.SIGINT)
        self.assertEqual(process.returncode, 130)
        self.assertEqual(os.listdir(self.folder), ["python.pt"])

    def test_diff_of_packed_types(self):
        def saved(byte, dtype):
            data = torch.tensor([0x21, byte], dtype=torch.uint8).view(dtype)
            return self.saved({"x": data}, f"{byte}.pt")

        # In the high half, 0x7 is 6 and 0xA is -1.
        first, second = (saved(byte, torch.float4_e2m1fn_x2) for byte in (0x71, 0xA1))
        self.assertIn(
            "1 of 2 elements differ, by up to 7", run("diff", first, second, status=1).stdout
        )
        run("diff", "--atol=6.9", first, second, status=1)
        run("diff", "--atol=7", first, second)
        for dtype in (torch.bits8, torch.bits4x2):
            different = run("diff", saved(1, dtype), saved(3, dtype), status=1)
            self.assertIn("1 of 2 elements differ", different.stdout)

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
