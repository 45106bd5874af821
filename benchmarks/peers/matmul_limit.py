"""Prints, as JSON, the FLOP/s of each matrix-multiply library with every core (or GPU) busy.

Each figure is the library's best over a few favourable shapes, so it is a ceiling for a model.
"""

import argparse
import concurrent.futures
import functools
import json
import threading
import time
from collections.abc import Callable

import torch

_Product = Callable[[], object]
_SECONDS = 0.25


def _blas(x: torch.Tensor, weight: torch.Tensor) -> _Product:
    return functools.partial(torch.mm, x, weight.T, out=x.new_empty(len(x), len(weight)))


def _onednn(x: torch.Tensor, weight: torch.Tensor) -> _Product:
    return functools.partial(torch.ops.mkldnn._linear_pointwise, x, weight, None, "none", [], "")


def _rate(
    library: Callable[[torch.Tensor, torch.Tensor], _Product],
    shape: tuple[int, int, int],
    dtype: torch.dtype,
    barrier: threading.Barrier,
    device: torch.device,
) -> float:
    torch.set_num_threads(1)
    rows, inner, columns = shape
    x = torch.randn(rows, inner, dtype=dtype, device=device)
    product = library(x, torch.randn(columns, inner, dtype=dtype, device=device))
    product()
    barrier.wait(timeout=60)
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < _SECONDS:
        product()
        if x.is_cuda:
            torch.cuda.synchronize(device)
        count += 1
    return 2 * rows * inner * columns * count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    flags = parser.parse_args()
    dtype = torch.bfloat16 if flags.precision == "bf16" else torch.float32
    if flags.device == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit("--device=cuda: this PyTorch finds no GPU")
        devices = [torch.device("cuda", i) for i in range(min(2, torch.cuda.device_count()))]
        libraries = {"cuBLAS": _blas}
        shapes = [(8192, 8192, 8192)]
    else:
        devices = [torch.device("cpu")] * flags.cores
        # ATen sends only fp32 products to MKL.
        libraries = {"MKL" if flags.precision == "fp32" else "ATen": _blas, "oneDNN": _onednn}
        if flags.precision == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            del libraries["oneDNN"]
        shapes = [(512, 256, 1024), (512, 768, 3072), (1024, 1024, 1024)]

    rates = dict.fromkeys(libraries, 0.0)
    with concurrent.futures.ThreadPoolExecutor(len(devices)) as pool:
        for name, library in libraries.items():
            for shape in shapes:
                barrier = threading.Barrier(len(devices))
                rate = functools.partial(_rate, library, shape, dtype, barrier)
                rates[name] = max(rates[name], sum(pool.map(rate, devices)))
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
