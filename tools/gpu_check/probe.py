"""Prints, as JSON, what this Python's torch is and which GPUs it sees.

It is a program of its own so that the checks' parent holds no CUDA context.
"""

import json

import torch


def main() -> None:
    gpus = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    found = {
        "torch": torch.__version__,
        "torch_folder": torch.__path__[0],
        "gpus": [{"name": gpu.name, "uuid": f"GPU-{gpu.uuid}"} for gpu in gpus],
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
