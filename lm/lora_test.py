"""LoRA follows PEFT, saves only what trains, and knows its base."""

import json
import shutil
import unittest
from pathlib import Path

import numpy
import safetensors.torch
import torch
from torch.distributed.checkpoint import FileSystemReader

from lm.testing import models, reference
from lm.testing.programs import new_folder, result, run, train


class LoraTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.base = models.make("llama", tie_word_embeddings=True, pad_token_id=models.END)
        cls.flags = f"--init={cls.base} {reference.flags()}"

    def test_each_family_follows_peft_and_hands_back_both_folders(self):
        for family, shape, options in [
            ("gpt2", {}, {"target_modules": ["c_attn", "mlp.c_proj"]}),
            ("llama", {"dtype": torch.bfloat16}, {"target_modules": "all-linear"}),
            ("mistral", {}, {"target_modules": r".*\.1\..*(q|up)_proj", "use_rslora": True}),
            (
                "qwen2",
                {},
                {"layers_to_transform": [0, 2], "exclude_modules": ["0.self_attn.v_proj"]},
            ),
            (
                "qwen3",
                {"head_dim": 8},
                {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 9}},
            ),
        ]:
            with self.subTest(family):
                base = models.make(family, **shape)
                adapter = models.make_adapter(base, **options)
                model = reference.load(base, adapter)
                expected = reference.train(model)
                done = train(f"--init={base} --adapter={adapter} {reference.flags()} --pipeline=2")
                reference.assert_follows(done, expected)
                reference.assert_same_logits(reference.load(base, done.out / "adapter"), model)
                reference.assert_same_logits(reference.load(done.out / "model"), model)

    def test_a_new_adapter_is_the_same_on_every_layout(self):
        flags = f"{self.flags} --lora_rank=4 --lora_dropout=0.2 --pack"
        first = train(flags)
        config = json.loads((first.out / "adapter/adapter_config.json").read_text())
        self.assertEqual(
            (config["r"], config["lora_alpha"], len(config["target_modules"])), (4, 8, 7)
        )
        merged = reference.load(first.out / "model")
        reference.assert_same_logits(reference.load(self.base, first.out / "adapter"), merged, 1e-4)
        for layout in [
            "--recompute=full",
            "--pipeline=3 --partition=1,3,1 --schedule=zb_h2 --recompute=selective",
            "--pipeline=2 --schedule=zb_v --data_parallel=2 --shard_optimizer",
        ]:
            with self.subTest(layout):
                reference.assert_follows(train(f"{flags} {layout}"), reference.lines(first))

    def test_bf16_stays_near_and_merges_into_the_unrounded_base(self):
        flags = f"{self.flags} --lora_rank=4 --lora_targets=q_proj,down_proj --sample=3"
        done = train(f"{flags} --precision=bf16 --pipeline=2")
        got, expected = (numpy.array(reference.lines(r)).T for r in (done, train(flags)))
        # The loss, the gradient's norm and the tokens. On this tiny model PyTorch's autocast moves
        # the norm by up to 7% too, depending on the seed.
        for row, tolerance in enumerate([0.01, 0.15, 0]):
            numpy.testing.assert_allclose(got[row], expected[row], rtol=tolerance)
        merged = reference.load(done.out / "model")
        reference.assert_same_logits(reference.load(self.base, done.out / "adapter"), merged, 1e-4)

    def test_a_checkpoint_holds_only_the_adapter_and_resumes_on_its_base_alone(self):
        flags = f"{self.flags} --lora_rank=2"
        out = train(f"{flags} --steps=2 --pipeline=2").out
        keys = FileSystemReader(out / "checkpoints/step-2").read_metadata().state_dict_metadata
        saved = [key for key in keys if not key.startswith("baton.")]
        self.assertEqual(len(saved), 3 * 7 * 2 * 4)  # Each with two moments and a step.
        self.assertTrue(all(".lora_" in key for key in saved))

        other = shutil.copytree(self.base, new_folder() / "other")
        weights = safetensors.torch.load_file(other / "model.safetensors")
        weights["model.layers.1.mlp.up_proj.weight"][-1, -1] += 1
        safetensors.torch.save_file(weights, other / "model.safetensors")
        for change, message in [(f"--init={other}", "base model"), ("--lora_alpha=1", "lora was")]:
            refused = train(f"{flags} {change}", out)
            self.assertEqual(refused.code, 1)
            self.assertIn(message, refused.stderr)

        moved = shutil.copytree(self.base, new_folder() / "moved")
        resumed = train(f"{flags} --init={moved} --data_parallel=2", out)
        reference.assert_follows(resumed, reference.lines(train(flags)))

        shutil.rmtree(out / "adapter")
        self.assertIn("already", train(flags, out).stderr)
        reference.assert_same_logits(
            reference.load(self.base, out / "adapter"), reference.load(out / "model"), 1e-4
        )

    def test_a_stored_run_resumes_with_the_losses_of_its_own_release(self):
        # Two steps of these flags, which must never be written again.
        stored = Path("lm/stored_runs/lora")
        out = shutil.copytree(stored / "run", new_folder() / "run", copy_function=shutil.copyfile)
        flags = "--lora_rank=1 --context=32 --batch=2 --lr=0.05 --warmup=0 --lr_schedule=constant"
        done = train(f"--init={stored}/base --data={stored}/chats.jsonl {flags} --steps=4", out)
        self.assertIn("Resuming after step 2", done.stderr)
        reference.assert_follows(done, json.loads((stored / "expected.json").read_text()))

    def test_evaluate_applies_an_adapter_once(self):
        out = train(f"{self.flags} --lora_rank=2 --lr=0.05").out
        expected, _ = reference.loss(reference.load(self.base, out / "adapter"), models.CHATS)
        flags = f"--adapter={out}/adapter --data={models.chats_file()}"
        got = result("EVALUATE", f"--model={self.base} {flags}")
        self.assertAlmostEqual(got["loss"], expected.item(), places=4)
        self.assertIn(
            "merged into this model", run("EVALUATE", f"--model={out}/model {flags}").stderr
        )

    def refuses(self, flags, code, message, out=None):
        with self.subTest(message):
            done = train(f"{self.flags} {flags}", out)
            self.assertEqual(done.code, code, done.stderr)
            self.assertIn(message, done.stderr)

    def test_bad_adapters_and_flags(self):
        for shape in [{"hidden_size": 16}, {"num_hidden_layers": 2}, {"num_hidden_layers": 4}]:
            foreign = models.make_adapter(models.make("llama", **shape))
            self.refuses(f"--adapter={foreign}", 1, "is for another model")
        adapter = models.make_adapter(self.base)
        self.refuses(f"--adapter={adapter} --lora_rank=9", 2, "differs from the r of --adapter")
        self.refuses(f"--init={adapter}", 1, "is a PEFT adapter")
        self.refuses(
            "--lora_rank=2 --lora_targets=q_proj,query", 2, 'named "query". It has down_proj'
        )
        self.refuses(
            "--lora_rank=2 --lora_targets=lm_head", 2, "LoRA on lm_head is not implemented"
        )
        self.refuses("--lora_alpha=2", 2, "need a --lora_rank")
        self.refuses("--lora_rank=2 --random_init", 2, "no --random_init")
        original = json.loads((adapter / "adapter_config.json").read_text())
        for key, value in [
            ("use_dora", True),
            ("modules_to_save", ["lm_head"]),
            ("init_lora_weights", "pissa"),
            ("bias", "all"),
            ("peft_type", "IA3"),
            ("target_modules", [3]),
        ]:
            (adapter / "adapter_config.json").write_text(json.dumps(original | {key: value}))
            self.refuses(f"--adapter={adapter}", 1, f"adapter_config.json: {key} is")

    def test_an_adapter_that_the_run_did_not_write_is_kept(self):
        out = new_folder()
        shutil.copytree(models.make_adapter(self.base), out / "adapter")
        before = sorted(out.rglob("*"))
        self.refuses("--lora_rank=2", 2, "which no run in this folder wrote", out)
        self.refuses(f"--adapter={out}/adapter", 2, "replace its own --adapter", out)
        self.assertEqual(sorted(out.rglob("*")), before)


if __name__ == "__main__":
    unittest.main()
