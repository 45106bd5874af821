"""Writes checkpoints with PyTorch for the readers' tests and fuzzers.

Usage: make_files.py FOLDER

`expected.json` lists the tensors that each good file holds, and `seeds/` has the fuzzers' inputs.
"""

import argparse
import collections
import copyreg
import io
import json
import pickle
import shutil
import sys
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import filesystem, metadata
from torch.distributed.checkpoint._extension import ZStandard


class Subclass(torch.Tensor):
    pass


def listing(value: Any, path: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.astype(value.dtype.newbyteorder("=")))
    if isinstance(value, torch.Tensor):
        dense = value.int_repr() if value.is_quantized else value.detach().to_dense()
        flat = torch.empty(dense.shape, dtype=dense.dtype).copy_(dense).reshape(-1)
        crc = zlib.crc32(flat.view(torch.uint8).numpy().tobytes()) if flat.numel() else 0
        dtype = str(value.dtype).removeprefix("torch.")
        yield {"name": ".".join(path), "dtype": dtype, "shape": list(value.shape), "crc32": crc}
    elif isinstance(value, torch.nn.Module):
        yield from listing(value.state_dict(), path)
    elif isinstance(value, argparse.Namespace):
        yield from listing(vars(value), path)
    elif isinstance(value, (dict, list, tuple)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from listing(item, (*path, str(key)))


def samples() -> dict[str, Any]:
    base = torch.arange(24.0).reshape(4, 6)
    eye = torch.eye(4)
    dtypes = "float64 float16 bfloat16 int8 uint8 int16 int32 int64 bool complex64 complex128"
    dtypes += " complex32 uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float8_e8m0fnu"
    return {
        "dtypes": {name: base.to(getattr(torch, name)) for name in dtypes.split()},
        "views": {
            "base": base,
            "tied": base,
            "transposed": base.t(),
            "offset": base[1:, 2:5],
            "expanded": base[1].expand(3, 6),
            "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
            "conjugate": torch.randn(3, dtype=torch.complex64).conj(),
            "scalar": torch.tensor(3.5),
            "empty": torch.zeros(0, 3),
        },
        "objects": {
            "parameter": torch.nn.Parameter(base),
            "buffer": torch.nn.Buffer(base + 1),
            "subclass": (base + 2).as_subclass(Subclass),
            "module": torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3)),
            "namespace": argparse.Namespace(lr=0.1, weight=eye),
            "state": {0: {"a.b": eye}},
        },
        "values": {
            "plain": [
                None,
                True,
                -7,
                2**70,
                -(2**63),
                0.5,
                "é",
                b"\xff",
                (1,),
                {2},
                torch.Size([2]),
            ],
            "more": [collections.Counter("aa"), torch.float16, np.float32(1.5), np.int16(-3)],
            "fortran": np.asfortranarray(base.numpy()),
            "big_endian": np.arange(5, dtype=">i4"),
        },
        "special": {
            "coo": eye.to_sparse(),
            "csr": eye.to_sparse_csr(),
            "bsc": eye.to_sparse_bsc((2, 2)),
            "per_tensor": torch.quantize_per_tensor(base, 0.5, 3, torch.quint8),
            "per_channel": torch.quantize_per_channel(
                base, torch.ones(4) / 2, torch.arange(4), 0, torch.qint8
            ),
        },
    }


def rezip(
    source: Path, target: Path, edit: Callable[[str, bytes], bytes] = lambda _, data: data
) -> None:
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, edit(name.split("/", 1)[1], old.read(name)))


def save_grid(
    folder: Path,
    tensor: torch.Tensor,
    boxes: list[tuple[int, int, int, int]],
    name: str = "0.distcp",
) -> None:
    """Writes a DCP of one matrix in the chunks (row, column, rows, columns)."""
    folder.mkdir()
    shard, chunks, places = io.BytesIO(), [], {}
    for row, column, rows, columns in boxes:
        piece = io.BytesIO()
        torch.save(tensor[row : row + rows, column : column + columns].clone(), piece)
        offsets = torch.Size([row, column])
        chunks.append(metadata.ChunkStorageMetadata(offsets, torch.Size([rows, columns])))
        start = shard.tell()
        places[metadata.MetadataIndex("w", offsets)] = filesystem._StorageInfo(
            name, start, shard.write(piece.getvalue())
        )
    entry = metadata.TensorStorageMetadata(
        metadata.TensorProperties(tensor.dtype), tensor.shape, chunks
    )
    (folder / "0.distcp").write_bytes(shard.getvalue())
    (folder / ".metadata").write_bytes(
        pickle.dumps(metadata.Metadata({"w": entry}, storage_data=places))
    )


def write_torch_files(out: Path) -> dict[str, Any]:
    good: dict[str, Any] = {}
    for name, value in samples().items():
        for protocol in range(1, 6):
            for form in ("zip", "legacy"):
                file = f"{name}_{protocol}.{form}"
                torch.save(
                    value,
                    out / file,
                    pickle_protocol=protocol,
                    _use_new_zipfile_serialization=form == "zip",
                )
                good[file] = value
        rezip(out / f"{name}_2.zip", out / f"{name}_deflated.zip")
        good[f"{name}_deflated.zip"] = value

    def swap(name: str, data: bytes) -> bytes:
        if name.startswith("data/"):
            return np.frombuffer(data, "u4").byteswap().tobytes()
        return b"big" if name == "byteorder" else data

    rezip(out / "views_2.zip", out / "big_endian.zip", swap)
    rezip(
        out / "views_2.zip",
        out / "cuda.zip",
        lambda _, data: data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"),
    )
    good["big_endian.zip"] = good["cuda.zip"] = good["views_2.zip"]
    rezip(
        out / "views_2.zip",
        out / "outside.bad",
        lambda _, data: data.replace(b"K\4K\6\x86", b"K\5K\6\x86"),
    )
    torch.save(torch.empty(2, 3, device="meta"), out / "meta.pt")
    good["large.pt"] = {"w": torch.arange(2.0**20).reshape(1024, 1024)}
    torch.save(good["large.pt"], out / "large.pt")
    good["script.zip"] = torch.nn.Sequential(torch.nn.Linear(2, 3))
    torch.jit.save(torch.jit.trace(good["script.zip"], torch.ones(2)), out / "script.zip")
    with zipfile.ZipFile(out / "views_2.zip") as old, zipfile.ZipFile(out / "many.pt", "w") as new:
        for i in range(2**16):
            new.writestr(f"filler/{i}", b"")
        for name in old.namelist():
            new.writestr(name, old.read(name))
    good["many.pt"] = good["views_2.zip"]
    # The data are holes in the file, so this takes neither memory nor disk.
    with torch.serialization.skip_data():
        huge = {"huge": torch.empty(2**32 + 64, dtype=torch.uint8), "after": torch.empty(3)}
        torch.save(huge, out / "huge.pt")
    cycle: list[Any] = [torch.ones(1)]
    cycle.append(cycle)
    torch.save(cycle, out / "cycle.pt")
    shared: list[Any] = [torch.ones(1)]
    for _ in range(60):
        shared = [shared, shared]
    torch.save(shared, out / "shared.bad")
    return good


def write_old_parameter(out: Path) -> dict[str, Any]:
    """Pickles a parameter as PyTorch did before 0.4, and expects what it loads from that today."""

    def reduce(parameter: torch.Tensor, _: int) -> tuple[Any, ...]:
        state = (parameter.data, None, None, parameter.requires_grad, False)
        return vars(copyreg)["__newobj__"], (torch.nn.Parameter,), state

    value = {"weight": torch.nn.Parameter(torch.randn(2, 3))}
    with mock.patch.object(torch.nn.Parameter, "__reduce_ex__", reduce):
        torch.save(value, out / "old_2.legacy", _use_new_zipfile_serialization=False)
    return {"old_2.legacy": torch.load(out / "old_2.legacy", weights_only=False)}


def write_folders(out: Path) -> dict[str, Any]:
    matrix = torch.arange(24.0).reshape(4, 6)
    flat = {"a": matrix, "b.c": matrix.bfloat16(), "d": torch.zeros(0)}
    good: dict[str, Any] = {"flat.safetensors": flat, "grid.dcp": {"w": matrix}}
    safetensors.torch.save_file(flat, out / "flat.safetensors", {"format": "pt"})
    savers: dict[str, Any] = {
        "model.safetensors": safetensors.torch.save_file,
        "pytorch_model.bin": torch.save,
    }
    for stem, save in savers.items():
        folder = out / f"sharded_{stem}"
        folder.mkdir()
        for key, tensor in flat.items():
            save({key: tensor}, folder / f"{key}.shard")
        (folder / f"{stem}.index.json").write_text(
            json.dumps({"weight_map": {key: f"{key}.shard" for key in flat}})
        )
        good[folder.name] = flat
    nested = {"model": {"a.b": matrix}, "list": [matrix.t(), {"x": matrix.long()}], "step": 7}
    writers: dict[str, dict[str, Any]] = {
        "plain.dcp": {},
        "zstd.dcp": {"_extensions": [ZStandard()]},
        "safetensors.dcp": {"serialization_format": filesystem.SerializationFormat.SAFETENSORS},
    }
    for name, options in writers.items():
        good[name] = (
            nested | {"list": [matrix + 1, {"x": matrix.long()}]} if "safe" in name else nested
        )
        dcp.save(
            good[name], storage_writer=dcp.FileSystemWriter(out / name, **options), no_dist=True
        )
    shutil.copytree(out / "plain.dcp", out / "fabric")
    torch.save({"extra": matrix}, out / "fabric" / "meta.pt")
    good["fabric"] = nested | {"extra": matrix}
    grid = [(0, 0, 1, 6), (1, 0, 3, 2), (1, 2, 3, 4)]
    save_grid(out / "grid.dcp", matrix, grid)
    good["cells"] = {"w": torch.randn(16, 16)}
    save_grid(out / "cells", good["cells"]["w"], [(i // 16, i % 16, 1, 1) for i in range(256)])
    (out / "shared_metadata.bad").mkdir()
    shared: list[Any] = []
    for _ in range(60):
        shared = [shared, shared]
    (out / "shared_metadata.bad" / ".metadata").write_bytes(pickle.dumps(shared))
    save_grid(out / "hole.bad", matrix, grid[:2])
    save_grid(out / "overlap.bad", matrix, [(0, 0, 2, 6), (1, 0, 2, 6)])
    save_grid(out / "no_shard.bad", matrix, grid, "1.distcp")
    save_grid(out / "escape.bad", matrix, grid, "../grid.dcp/0.distcp")
    return good


def write_seeds(out: Path) -> None:
    seeds: dict[str, dict[str, bytes]] = collections.defaultdict(dict)
    for path in sorted(out.iterdir()):
        if path.suffix == ".zip":
            if path.stem[-1] not in "1345":
                seeds["zip"][path.name] = path.read_bytes()
            with zipfile.ZipFile(path) as archive:
                name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
                seeds["pickle"][path.name] = archive.read(name)
        elif path.name.endswith("2.legacy"):
            seeds["pickle"][path.name] = path.read_bytes()
        elif path.suffix == ".safetensors" and path.is_file():
            seeds["safetensors"][path.name] = path.read_bytes()
        elif path.suffix == ".dcp":
            shard = next(path.glob("*.distcp")).read_bytes()
            seeds["dcp"][path.name] = (path / ".metadata").read_bytes() + b"<shard>" + shard
    for target, files in seeds.items():
        (out / "seeds" / target).mkdir(parents=True)
        for name, data in files.items():
            (out / "seeds" / target / name).write_bytes(data)


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    good = write_torch_files(out) | write_old_parameter(out) | write_folders(out)
    (out / "expected.json").write_text(
        json.dumps({name: list(listing(value)) for name, value in good.items()})
    )
    write_seeds(out)


if __name__ == "__main__":
    main()
