"""Every family follows `transformers`, on any layout, and is handed back to it."""

import json
import os
import signal
import subprocess
import time
import unittest

import safetensors.torch
import torch
import transformers

from lm.testing import models, programs, reference
from lm.testing.programs import new_folder, train

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
WINDOW = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}


def old_llama3():
    """In the spelling of transformers 4."""
    folder = models.make("llama", torch.bfloat16, "8KB", head_dim=16)
    changes = {"rope_parameters": ..., "dtype": ..., "torch_dtype": "bfloat16"}
    models.edit(folder / "config.json", rope_theta=50.0, rope_scaling=LLAMA3, **changes)
    return folder


def old_qwen2():
    folder = models.make("qwen2", torch.float16, tie_word_embeddings=True, **WINDOW)
    models.edit(folder / "config.json", layer_types=...)
    return folder


FAMILIES = {
    "gpt2": lambda: models.make("gpt2"),
    "llama": lambda: models.make(
        "llama",
        tie_word_embeddings=True,
        pad_token_id=models.END,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0},
    ),
    "llama3": old_llama3,
    "mistral": lambda: models.make("mistral", sliding_window=7, num_key_value_heads=1),
    "qwen2": old_qwen2,
    "qwen3": lambda: models.make("qwen3", head_dim=10, pad_token_id=models.START, **WINDOW),
}


class FamiliesTest(unittest.TestCase):
    def test_each_follows_transformers(self):
        for name, make in FAMILIES.items():
            with self.subTest(name):
                folder = make()
                model = reference.load(folder)
                # One step on all the chats, packed into a few rows.
                mean, count = reference.loss(model, models.CHATS)
                mean.backward()
                norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
                flags = f"--data={models.chats_file()} --valid_fraction=0 --sample=2"
                packed = train(f"--init={folder} {flags} --epochs=1 --batch=50 --microbatch=3")
                reference.assert_follows(packed, [[mean.item(), norm.item(), count]])

                expected = reference.train(model)
                for layout in ["--microbatch=3", "--pipeline=2 --data_parallel=2"]:
                    run = train(f"--init={folder} {reference.flags()} {layout}")
                    reference.assert_follows(run, expected)
                reference.assert_same_logits(reference.load(run.out / "model"), model)

    def test_every_schedule_and_recomputation_with_dropout(self):
        folder = models.make("qwen3", head_dim=8, tie_word_embeddings=True, **WINDOW)
        flags = f"--init={folder} --data={models.chats_file()} --steps=3 --batch=4 --sample=2"
        expected = reference.lines(train(f"{flags} --dropout=0.2"))
        self.assertNotAlmostEqual(expected[0][0], reference.lines(train(flags))[0][0], places=3)
        for layout in [
            "--pipeline=3 --schedule=gpipe --recompute=selective",
            "--pipeline=2 --schedule=interleaved --chunks=2 --recompute=full",
            "--pipeline=2 --schedule=zb_h1 --recompute=auto --memory_budget=3MiB",
            "--pipeline=2 --schedule=zb_v --data_parallel=2 --shard_optimizer",
        ]:
            with self.subTest(layout):
                reference.assert_follows(train(f"{flags} --dropout=0.2 {layout}"), expected)

    def test_the_export_keeps_the_tokenizer_and_the_spelling(self):
        folder = old_llama3()
        flags = f"--init={folder} {reference.flags()}"
        out = train(flags).out
        written = json.loads((out / "model/config.json").read_text())
        types = {"dtype": "float32", "torch_dtype": "float32", "baton_step": reference.STEPS}
        self.assertEqual(written, json.loads((folder / "config.json").read_text()) | types)
        tokenizer = transformers.AutoTokenizer.from_pretrained(out / "model")
        ids = tokenizer.apply_chat_template(models.CHATS[1])["input_ids"]
        self.assertEqual(ids, reference.encode(models.CHATS[1])[0])

        whole = safetensors.torch.load_file(out / "model/model.safetensors")
        halved = {key: reference.to_bf16(value) for key, value in whole.items()}
        self.assertIn("already", train(f"{flags} --export_dtype=bf16", out).stderr)
        torch.testing.assert_close(
            safetensors.torch.load_file(out / "model/model.safetensors"), halved
        )

    def test_random_init_needs_no_weights(self):
        folder = models.make("llama", initializer_range=0.5, pad_token_id=7)
        (folder / "model.safetensors").unlink()
        run = train(f"--init={folder} --random_init {reference.flags()} --lr=0")
        run.metrics()
        weights = reference.load(run.out / "model").state_dict()
        self.assertAlmostEqual(weights["lm_head.weight"].std().item(), 0.5, delta=0.02)
        self.assertFalse(weights["model.embed_tokens.weight"][7].any())

    def test_epochs_read_each_chat_once_and_resume_exactly(self):
        flags = f"--init={models.make('llama')} --data={models.chats_file()} --sample=0 --nopack"
        flags += f" --epochs=60 --batch=7 --valid_data={models.chats_file()}"
        whole = train(flags)
        lines = whole.metrics()
        encoded = [reference.encode(chat) for chat in models.CHATS]
        replies = sum(label >= 0 for _, labels in encoded for label in labels)
        self.assertEqual(sum(line["tokens"] for line in lines), 60 * replies)
        inputs = sum(len(ids) - 1 for ids, _ in encoded)
        self.assertEqual(sum(line["input_tokens"] for line in lines), 60 * inputs)
        valid, _ = reference.loss(reference.load(whole.out / "model"), models.CHATS)
        self.assertAlmostEqual(lines[-1]["valid_loss"], valid.item(), places=4)

        out = new_folder()
        command = [os.environ["TRAIN"], f"--out={out}", *flags.split()]
        with subprocess.Popen(
            command, env=programs.environment(), stderr=subprocess.DEVNULL
        ) as job:
            metrics = out / "metrics.jsonl"
            while job.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.002)
            job.send_signal(signal.SIGINT)
        self.assertEqual(job.returncode, 130)
        self.assertEqual(reference.lines(train(flags, out)), reference.lines(whole))

    def test_what_is_not_implemented_is_refused_by_name(self):
        folder = models.make("llama")
        original = (folder / "config.json").read_text()
        for change, message in [
            ({"model_type": "gemma"}, "only gpt2, llama, mistral, qwen2, qwen3"),
            ({"hidden_act": "gelu"}, "hidden_act"),
            ({"rope_scaling": {"type": "yarn", "factor": 2}}, 'rope_scaling.type is "yarn"'),
            ({"rope_parameters": {"rope_type": "llama3"}}, "factor is absent"),
            ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
            ({"quantization_config": {"bits": 4}}, "quantization_config"),
            ({"num_key_value_heads": 3}, "must divide the 4 attention heads"),
            ({"layer_types": ["linear_attention"] * 3}, "layer_types"),
            ({"pad_token_id": 999}, "pad_token_id"),
            ({"hidden_size": "24"}, "whole number"),
            ({"num_hidden_layers": 2}, "unexpected"),
            ({"tie_word_embeddings": True}, "ties the two"),
        ]:
            with self.subTest(change):
                (folder / "config.json").write_text(json.dumps(json.loads(original) | change))
                run = train(f"--init={folder} {reference.flags()}")
                self.assertEqual((run.code, list(run.out.iterdir())), (1, []))
                self.assertIn(message, run.stderr)

    def test_a_tokenizer_with_more_ids_than_the_embedding(self):
        run = train(f"--init={models.make('llama', vocab_size=260)} {reference.flags()}")
        self.assertEqual(run.code, 1)
        self.assertIn("embedding has only 260 rows", run.stderr)


if __name__ == "__main__":
    unittest.main()
