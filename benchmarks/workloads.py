"""The models and batches that the comparison trains, and what their layers cost."""

import dataclasses
import itertools


@dataclasses.dataclass(frozen=True)
class Workload:
    layers: int
    width: int
    heads: int
    vocab: int
    context: int
    batch: int
    steps: int  # Timed steps of a run, unless --steps says otherwise.
    corpus: int = 0  # About this many tokens in the data file, if that is more than a run reads.

    def layer_flops(self) -> list[int]:
        """Matrix-multiply FLOPs per token, forward and backward: embedding, each block, head.

        Attention is causal, so half of its products count.
        """
        block = 6 * self.width * (12 * self.width + self.context)
        return [0, *[block] * self.layers, 6 * self.width * self.vocab]

    def even_partition(self) -> tuple[int, ...]:
        """Half of the blocks on each of two stages."""
        return (1 + self.layers // 2, 1 + self.layers - self.layers // 2)

    def balanced_partition(self, schedule: str) -> tuple[int, ...]:
        """Layers per stage that give the busier of two ranks, then any stage, the fewest FLOPs."""
        owners = {"gpipe": (0, 1), "1f1b": (0, 1), "zb_v": (0, 1, 1, 0)}.get(schedule, (0, 1, 0, 1))
        flops = self.layer_flops()

        def cost(bounds: tuple[int, ...]) -> tuple[int, int]:
            stages = [sum(flops[begin:end]) for begin, end in itertools.pairwise(bounds)]
            second = sum(itertools.compress(stages, owners))
            return max(second, sum(stages) - second), sum(stage**2 for stage in stages)

        cuts = itertools.combinations(range(1, len(flops)), len(owners) - 1)
        best = min(((0, *cut, len(flops)) for cut in cuts), key=cost)
        return tuple(end - begin for begin, end in itertools.pairwise(best))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Llama(Workload):
    """A tied Llama with random weights. Other workloads are GPT-2."""

    kv_heads: int
    inner: int
    lora_rank: int = 0  # On every linear layer but the head.

    def config(self) -> dict[str, int]:
        return {
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "intermediate_size": self.inner,
            "vocab_size": self.vocab,
        }

    def layer_flops(self) -> list[int]:
        """A frozen weight takes two products, and one that trains takes three."""
        keys = self.width // self.heads * self.kv_heads
        outputs = [self.width, keys, keys, self.width, self.inner, self.inner, self.inner]
        per_weight = 4 if self.lora_rank else 6
        block = per_weight * self.width * sum(outputs) + 6 * self.width * self.context
        block += 6 * self.lora_rank * sum(self.width + size for size in outputs)
        return [0, *[block] * self.layers, per_weight * self.width * self.vocab]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Exported(Workload):
    """A model of peers/exported.py, which Baton trains from its export. A token is a sample."""

    model: str
    forward_flops: int  # Of a sample.

    def layer_flops(self) -> list[int]:
        return [3 * self.forward_flops]


def _exported(model: str, batch: int, forward_flops: int) -> Exported:
    return Exported(0, 0, 0, 0, 1, batch, steps=3, model=model, forward_flops=forward_flops)


_SMOL = Llama(
    layers=30,
    width=576,
    heads=9,
    kv_heads=3,
    inner=1536,
    vocab=49152,
    context=256,
    batch=4,
    steps=3,
)
# For a GPU: Llama 3.2 1B's blocks, with a vocabulary that 16-bit tokens can hold. 1.07B weights.
LLAMA_1B = Llama(
    layers=16,
    width=2048,
    heads=32,
    kv_heads=8,
    inner=8192,
    vocab=49152,
    context=2048,
    batch=4,
    steps=30,
)
_BASE = Workload(layers=4, width=256, heads=4, vocab=256, context=64, batch=8, steps=9)

WORKLOADS = {
    "small": Workload(layers=8, width=256, heads=4, vocab=256, context=128, batch=32, steps=3),
    "distil": Workload(layers=6, width=768, heads=12, vocab=50257, context=128, batch=8, steps=2),
    # SmolLM2-135M's shape.
    "smol": _SMOL,
    "smol_lora": dataclasses.replace(_SMOL, lora_rank=8),
    # BERT's base width with 6 layers on 128 tokens, and ResNet-18 on 224 x 224 pixels.
    "bert": _exported("bert", batch=8, forward_flops=6 * 128 * 2 * 768 * (12 * 768 + 2 * 128)),
    "resnet": _exported("resnet", batch=16, forward_flops=2 * 1_814_000_000),
    # For growth: one size at a time is ten times as large.
    "base": _BASE,
    "layers_x10": dataclasses.replace(_BASE, layers=40, steps=3),
    "batch_x10": dataclasses.replace(_BASE, batch=80, steps=3),
    "context_x10": dataclasses.replace(_BASE, context=640, steps=3),
    "data": dataclasses.replace(_BASE, corpus=50_000_000),
    "data_x10": dataclasses.replace(_BASE, corpus=500_000_000),
    # So small that the frameworks' overheads are all there is.
    "tiny": Workload(layers=4, width=32, heads=2, vocab=64, context=16, batch=8, steps=20),
}
