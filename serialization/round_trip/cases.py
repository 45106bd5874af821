"""The values that the round trips try, and how they are run and compared."""

import os
import subprocess
import tempfile
import unittest
import warnings
from pathlib import Path
from typing import Any

import torch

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


def of_dtypes(names: list[str]) -> dict[str, torch.Tensor]:
    def make(dtype: torch.dtype) -> torch.Tensor:
        return torch.randint(
            2 if dtype == torch.bool else 256, (3, 2 * dtype.itemsize), dtype=torch.uint8
        ).view(dtype)

    return {name: make(getattr(torch, name)) for name in names}


def dense_tensors() -> dict[str, torch.Tensor]:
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


def special_tensors() -> dict[str, torch.Tensor]:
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


def plain_values() -> dict[str, Any]:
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


def raw(tensor: torch.Tensor) -> Any:
    dense = tensor.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
    return dense.view(-1).view(torch.uint8).numpy().tobytes()


def run(
    *words: object, program: str = "BATON_CKPT", status: int = 0
) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        [os.environ[program], *map(str, words)], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == status, f"{words} exited with {done.returncode}:\n{done.stderr}"
    return done


class Case(unittest.TestCase):
    def setUp(self) -> None:
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def saved(self, value: Any, name: str = "python.pt") -> Path:
        torch.save(value, self.folder / name)
        return self.folder / name

    def assert_same(self, got: Any, want: Any, where: str = "") -> None:
        self.assertIs(type(got), type(want), where)
        if isinstance(want, dict):
            self.assertEqual(set(got), set(want), where)
            for key in want:
                self.assert_same(got[key], want[key], f"{where}/{key}")
        elif isinstance(want, list | tuple):
            self.assertEqual(len(got), len(want), where)
            for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
                self.assert_same(ours, theirs, f"{where}/{index}")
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
