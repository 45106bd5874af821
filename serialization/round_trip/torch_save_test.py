"""Round trips with Python through `torch.save` files."""

import collections
import json
import unittest
import zipfile

import numpy as np
import torch

from serialization.round_trip.cases import (
    RARE_DTYPES,
    Case,
    dense_tensors,
    of_dtypes,
    plain_values,
    run,
    special_tensors,
)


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

    def test_a_quantized_state_dict_loads(self):
        def build():
            return torch.ao.quantization.quantize_dynamic(
                torch.nn.Sequential(torch.nn.Linear(3, 2))
            )

        first, second, batch = build(), build(), torch.randn(4, 3)
        for got in self.round_trips(first.state_dict()):
            self.assert_same(got._metadata, first.state_dict()._metadata)
            second.load_state_dict(got)
            self.assert_same(second(batch), first(batch))

    def test_kinds_of_dict(self):
        value = [
            collections.Counter([3, 3, 5]),
            collections.OrderedDict(a=1),
            collections.Counter(),
        ]
        for got in self.round_trips(value):
            self.assert_same(got, value)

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


if __name__ == "__main__":
    unittest.main()
