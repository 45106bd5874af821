"""Round trips with Python through safetensors."""

import json
import unittest

import numpy as np
import safetensors
import safetensors.torch
import torch

from serialization.round_trip.cases import Case, dense_tensors, of_dtypes, run, special_tensors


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

    def test_shards_of_a_variant(self):
        weights = {"a": torch.randn(2).half(), "b": torch.randn(3).half()}
        files = {key: f"model.fp16-0000{i}-of-00002.safetensors" for i, key in enumerate("ab", 1)}
        folder = self.folder / "model"
        folder.mkdir()
        for key, name in files.items():
            safetensors.torch.save_file({key: weights[key]}, folder / name)
        (folder / "model.safetensors.index.fp16.json").write_text(json.dumps({"weight_map": files}))
        run("diff", folder, self.saved(weights))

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


if __name__ == "__main__":
    unittest.main()
