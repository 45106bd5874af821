"""Tensor parallelism and sharding, alone and with the rest, give one process's run."""

import unittest

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

from lm.testing import models, reference
from lm.testing.programs import train

LAYOUTS = [
    "--tensor_parallel=2",
    "--data_parallel=2 --shard=parameters",
    "--tensor_parallel=3 --recompute=selective",
    "--data_parallel=3 --shard=gradients",
    "--tensor_parallel=2 --pipeline=2 --schedule=zb_h1 --recompute=full",
    "--data_parallel=4 --shard=parameters --recompute=full",
    "--tensor_parallel=2 --data_parallel=2 --shard=optimizer",
    "--pipeline=2 --data_parallel=2 --shard=parameters --schedule=interleaved --chunks=2",
    "--tensor_parallel=2 --pipeline=2 --schedule=zb_v",
    "--tensor_parallel=2 --data_parallel=2 --shard=gradients",
    "--tensor_parallel=2 --pipeline=2 --data_parallel=2 --schedule=zb_h2",
    "--tensor_parallel=2 --pipeline=2 --data_parallel=2 --shard=parameters --recompute=selective",
]


def flags(folder, steps):
    """A step has three microbatches, so that replicas have unequal shares, or none."""
    return (
        f"--init={folder} --data={models.chats_file()} --layout=manual --nopack --batch=5 "
        f"--microbatch=2 --steps={steps} --lr=3e-3 --warmup=0 --lr_schedule=constant --sample=3 "
        f"--valid_data={models.chats_file()} --valid_every=1"
    )


def figures(run):
    return [[line["loss"], line["grad_norm"], line["valid_loss"]] for line in run.metrics()]


def checkpoint(run, step):
    """Every weight and moment, as PyTorch reads them."""
    folder = run.out / f"checkpoints/step-{step}"
    entries = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    state = {key: torch.empty(it.size) for key, it in entries.items() if hasattr(it, "size")}
    dcp.load(state, checkpoint_id=folder, no_dist=True)
    return state


def uneven_llama():
    """Three groups of heads, and no size that two ranks divide."""
    shape = {"hidden_size": 36, "num_attention_heads": 9, "num_key_value_heads": 3}
    shape |= {"intermediate_size": 41, "vocab_size": models.VOCABULARY + 1}
    return models.make("llama", tie_word_embeddings=True, pad_token_id=models.END, **shape)


class LayoutsTest(unittest.TestCase):
    def assert_each_resumes_the_last(self, folder, layouts, more="", tolerance=1e-4):
        steps = 2 * len(layouts)
        alone = train(f"{flags(folder, steps)} {more}")
        out = None
        for leg, layout in enumerate(layouts, 1):
            run = train(f"{flags(folder, 2 * leg)} {more} {layout}", out)
            out = run.out
            expected = figures(alone)[: 2 * leg]
            message = f"{layout}: {{}}".format
            torch.testing.assert_close(figures(run), expected, rtol=tolerance, atol=0, msg=message)
        return run, alone

    def test_a_llama_with_uneven_heads(self):
        run, alone = self.assert_each_resumes_the_last(uneven_llama(), LAYOUTS)
        steps = 2 * len(LAYOUTS)
        close = {"rtol": 1e-3, "atol": 1e-4}
        torch.testing.assert_close(checkpoint(run, steps), checkpoint(alone, steps), **close)
        weights = [
            safetensors.torch.load_file(it.out / "model/model.safetensors") for it in (run, alone)
        ]
        torch.testing.assert_close(*weights, **close)

    def test_a_new_gpt2_with_dropout(self):
        self.assert_each_resumes_the_last(
            models.make("gpt2"), LAYOUTS[::-1], "--random_init --dropout=0.1"
        )

    def test_lora_with_dropout_on_qwen3(self):
        folder = models.make("qwen3", head_dim=8)
        layouts = [LAYOUTS[i] for i in (11, 0, 3, 8)]
        self.assert_each_resumes_the_last(folder, layouts, "--lora_rank=3 --lora_dropout=0.1")

    def test_bf16(self):
        layouts = [LAYOUTS[i] for i in (1, 11)]
        for more in ["--precision=bf16", "--precision=bf16 --lora_rank=3"]:
            self.assert_each_resumes_the_last(uneven_llama(), layouts, more, tolerance=5e-2)

    def test_each_family_follows_transformers_on_tensor_ranks(self):
        for family, options in [
            ("gpt2", {}),
            ("llama", {"attention_bias": True, "mlp_bias": True}),
            ("mistral", {"sliding_window": 7}),
            ("qwen2", {}),
            ("qwen3", {"head_dim": 10}),
        ]:
            with self.subTest(family):
                folder = models.make(family, **options)
                model = reference.load(folder)
                run = train(f"--init={folder} {reference.flags()} --tensor_parallel=2")
                reference.assert_follows(run, reference.train(model))
                reference.assert_same_logits(reference.load(run.out / "model"), model)

    def test_too_many_tensor_ranks_are_refused_with_the_most_that_work(self):
        run = train(f"{flags(uneven_llama(), 1)} --tensor_parallel=4")
        self.assertEqual((run.code, list(run.out.iterdir())), (2, []))
        self.assertIn("3 key/value heads; the nearest that works is 3", run.stderr)


if __name__ == "__main__":
    unittest.main()
