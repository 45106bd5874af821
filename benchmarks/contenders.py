"""Who competes, with which flags, and which ratios each suite reports."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.workloads import Exported, Llama, Workload

MICROBATCHES = 8


@dataclasses.dataclass(frozen=True)
class Baton:
    pipeline: int = 1
    data_parallel: int = 1
    shard: str = ""
    tensor_parallel: int = 1

    @property
    def ranks(self) -> int:
        return self.pipeline * self.data_parallel * self.tensor_parallel

    def flags(self, workload: Workload) -> list[str]:
        flags = [f"--pipeline={self.pipeline}", f"--data_parallel={self.data_parallel}"]
        flags.append("--layout=manual")
        if not isinstance(workload, Llama):  # //lm:train chooses its own microbatch.
            microbatches = MICROBATCHES if self.pipeline > 1 else self.data_parallel
            flags.append(f"--microbatch={workload.batch // microbatches}")
        if self.shard:
            flags.append(f"--shard={self.shard}")
        if self.tensor_parallel > 1:
            flags.append(f"--tensor_parallel={self.tensor_parallel}")
        return flags


@dataclasses.dataclass(frozen=True)
class Python:
    ranks: int = 2
    schedule: str = ""  # Without one, several ranks are DDP.
    tuned: bool = True  # Also tunes malloc.
    compiled: bool = False
    partition: tuple[int, ...] = ()  # By default balanced if tuned, and even if not.
    split: str = ""  # "fully_shard" or "tensor_parallel", in place of DDP.

    def flags(self, workload: Workload) -> list[str]:
        flags = ["--tuned"] * self.tuned + ["--compile"] * self.compiled
        if self.split:
            flags.append(f"--{self.split}")
        if self.schedule:
            partition = self.partition or (
                workload.balanced_partition(self.schedule)
                if self.tuned
                else workload.even_partition()
            )
            flags += [
                f"--schedule={self.schedule}",
                f"--partition={','.join(map(str, partition))}",
                f"--microbatches={MICROBATCHES}",
            ]
        return flags


Contender = Baton | Python

CONTENDERS: dict[str, Contender] = {
    "baton_pipeline": Baton(pipeline=2),
    "baton_data_parallel": Baton(data_parallel=2),
    "baton_sharded": Baton(data_parallel=2, shard="optimizer"),
    "baton_sharded_parameters": Baton(data_parallel=2, shard="parameters"),
    "baton_tensor_parallel": Baton(tensor_parallel=2),
    "baton_single": Baton(),
    "python_pipeline": Python(schedule="1f1b", tuned=False),
    "python_1f1b_tuned": Python(schedule="1f1b"),
    "python_1f1b_compiled": Python(schedule="1f1b", compiled=True),
    "python_interleaved_tuned": Python(schedule="interleaved"),
    "python_interleaved_compiled": Python(schedule="interleaved", compiled=True),
    "python_interleaved_zb_tuned": Python(schedule="interleaved_zb"),
    "python_zb_v_tuned": Python(schedule="zb_v"),
    "python_ddp": Python(tuned=False),
    "python_ddp_tuned": Python(),
    "python_ddp_compiled": Python(compiled=True),
    "python_fully_shard_tuned": Python(split="fully_shard"),
    "python_fully_shard_compiled": Python(split="fully_shard", compiled=True),
    "python_tensor_parallel_tuned": Python(split="tensor_parallel"),
    "python_tensor_parallel_compiled": Python(split="tensor_parallel", compiled=True),
    "python_single_tuned": Python(ranks=1),
    "python_single_compiled": Python(ranks=1, compiled=True),
}

# Candidates that a suite tries only under --exhaustive.
EXHAUSTIVE_ONLY = ("python_1f1b_compiled", "python_interleaved_compiled")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The fastest of `baton` against the fastest of `python`."""

    title: str
    baton: tuple[str, ...]
    python: tuple[str, ...]


def _ending(*suffixes: str) -> tuple[str, ...]:
    return tuple(name for name in CONTENDERS if name.endswith(suffixes))


_USUAL_PIPELINE = Comparison(
    "pipeline / 1F1B as usually written", ("baton_pipeline",), ("python_pipeline",)
)

SUITES = {
    "single": [
        Comparison(
            "one process / best of eager and compiled",
            ("baton_single",),
            ("python_single_tuned", "python_single_compiled"),
        )
    ],
    "pipeline": [_USUAL_PIPELINE],
    "data_parallel": [
        Comparison(
            "data parallel / DDP as usually written", ("baton_data_parallel",), ("python_ddp",)
        ),
        Comparison("data parallel / tuned DDP", ("baton_data_parallel",), ("python_ddp_tuned",)),
    ],
    "sharding": [
        Comparison(
            "sharded parameters / best fully_shard",
            ("baton_sharded_parameters",),
            ("python_fully_shard_tuned", "python_fully_shard_compiled"),
        ),
        Comparison(
            "tensor parallel / best parallelize_module",
            ("baton_tensor_parallel",),
            ("python_tensor_parallel_tuned", "python_tensor_parallel_compiled"),
        ),
    ],
    "all": [
        _USUAL_PIPELINE,
        Comparison(
            "pipeline / best pipeline",
            ("baton_pipeline",),
            _ending("1f1b_tuned", "interleaved_tuned", "zb_tuned", "zb_v_tuned"),
        ),
        Comparison(
            "best layout / best layout",
            tuple(name for name in CONTENDERS if name.startswith("baton_")),
            _ending("_tuned", "_compiled"),
        ),
    ],
}


def for_workload(comparisons: Sequence[Comparison], workload: Workload) -> list[Comparison]:
    """Leaves out what Python's peer lacks: only GPT-2's is split, and an export's has one rank."""
    if not isinstance(workload, Llama | Exported):
        return list(comparisons)
    whole = {
        name
        for name, each in CONTENDERS.items()
        if isinstance(each, Python) and not each.schedule and each.split != "tensor_parallel"
    }
    if isinstance(workload, Exported):
        whole = {name for name in whole if CONTENDERS[name].ranks == 1}
    return [
        dataclasses.replace(each, python=tuple(name for name in each.python if name in whole))
        for each in comparisons
    ]


def on_same_split(plan: Mapping[str, Any], workload: Workload) -> tuple[Python, str]:
    """Python's tuned pipeline nearest to Baton's plan.json, and in words how near it is."""
    schedule, partition = plan["schedule"], tuple(plan["partition"])
    differences = []
    if schedule not in ("gpipe", "1f1b", "interleaved", "zb_v"):
        differences.append(f"PyTorch has no {schedule}")
        schedule = "1f1b" if len(partition) == 2 else "interleaved"
    if sum(partition) != workload.layers + 2:
        differences.append("Baton's layers are finer than blocks")
        partition = workload.balanced_partition(schedule)
    used = f"{schedule} on {','.join(map(str, partition))}"
    return (
        Python(schedule=schedule, partition=partition),
        f"{used}: {'; '.join(differences) or 'the plan that Baton chose'}",
    )
