"""`evaluate` and `generate` give what `transformers` does."""

import collections
import json
import os
import shlex
import unittest
from unittest import mock

import torch

from lm.testing import models, reference
from lm.testing.programs import new_folder, result, run

PROMPT = "the cat sat on a naïve mat, 42 times."


def greedy(model, ids, count):
    output = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return output[0, len(ids) :].tolist()


def chat_prompt(messages):
    return reference.encode(messages)[0] + models.tokenizer().encode("<|start|>assistant\n").ids


class ToolsTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = models.make("llama")
        cls.model = reference.load(cls.folder)
        cls.ids = models.tokenizer().encode(PROMPT).ids
        cls.flags = f"--model={cls.folder} --prompt={shlex.quote(PROMPT)}"

    def test_each_family(self):
        for family, options in [
            ("gpt2", {}),
            ("llama", {"tie_word_embeddings": True}),
            ("mistral", {"sliding_window": 4}),
            ("qwen2", {}),
            ("qwen3", {"head_dim": 8}),
        ]:
            with self.subTest(family):
                folder = models.make(family, **options)
                model = reference.load(folder)
                got = result("GENERATE", f"{self.flags} --model={folder} --max_tokens=30")
                self.assertEqual(got["ids"], greedy(model, self.ids, 30))
                self.assertEqual(got["text"], models.tokenizer().decode(got["ids"]))

                mean, count = reference.loss(model, models.CHATS)
                for pack in ["--pack", "--nopack"]:
                    got = result(
                        "EVALUATE", f"--model={folder} --data={models.chats_file()} {pack}"
                    )
                    self.assertEqual(got["tokens"], count)
                    self.assertAlmostEqual(got["loss"] / mean.item(), 1, delta=1e-5)

    def test_a_bf16_file_is_computed_in_fp32(self):
        for family, options, adapted in [
            ("gpt2", {}, False),
            ("llama", {"tie_word_embeddings": True}, True),
            ("qwen3", {"head_dim": 8}, False),
        ]:
            with self.subTest(family):
                folder = models.make(family, torch.bfloat16, **options)
                adapter = models.make_adapter(folder) if adapted else None
                model = reference.load(folder, adapter)
                flags = f"--model={folder}" + (f" --adapter={adapter}" if adapted else "")
                got = result("GENERATE", f"{self.flags} {flags} --max_tokens=30")
                self.assertEqual(got["ids"], greedy(model, self.ids, 30))
                got = result("EVALUATE", f"{flags} --data={models.chats_file()}")
                mean, _ = reference.loss(model, models.CHATS)
                self.assertAlmostEqual(got["loss"] / mean.item(), 1, delta=1e-5)

    def test_bf16_picks_the_best_token_up_to_rounding(self):
        ids = result("GENERATE", f"{self.flags} --precision=bf16 --max_tokens=30")["ids"]
        self.assertGreater(len(ids), 10)
        logits = self.model(torch.tensor([self.ids + ids[:-1]])).logits[0, -len(ids) :]
        shortfall = logits.amax(1) - logits[range(len(ids)), ids]
        self.assertLess(shortfall.max().item(), 0.1 * logits.std().item())

    def test_evaluate_reads_all_of_a_text(self):
        path = new_folder() / "text"
        path.write_text(PROMPT * 9, encoding="utf-8")
        ids = torch.tensor(models.tokenizer().encode(PROMPT * 9).ids)
        logits = torch.cat([self.model(row[None]).logits[0] for row in ids[:-1].split(17)])
        expected = torch.nn.functional.cross_entropy(logits, ids[1:]).item()
        flags = f"--model={self.folder} --data={path} --context=17"
        got = result("EVALUATE", flags)
        self.assertEqual(got["tokens"], len(ids) - 1)
        self.assertAlmostEqual(got["loss"], expected, places=4)
        self.assertTrue(
            0 < abs(result("EVALUATE", f"{flags} --precision=bf16")["loss"] - got["loss"]) < 0.05
        )

    def test_stops_at_an_end_token_or_the_last_position(self):
        folder = models.make("llama", eos_token_id=None)
        flags = f"{self.flags} --model={folder} --max_tokens=999"
        ids = result("GENERATE", flags)["ids"]
        self.assertEqual(len(self.ids) + len(ids), 128)
        models.edit(folder / "generation_config.json", eos_token_id=[999, ids[5]])
        got = result("GENERATE", flags)
        self.assertEqual(got["ids"], ids[: ids.index(ids[5]) + 1])
        self.assertEqual(got["text"], models.tokenizer().decode(got["ids"][:-1]))

    def test_the_stream_is_the_text_without_control_characters(self):
        flags = f"{self.flags} --temperature=3 --max_tokens=100"
        printed = run("GENERATE", flags).stdout
        self.assertNotRegex(printed, "[\x00-\x08\x0b-\x1f\x7f-\x9f]")
        visible = [
            [c for c in text if c.isprintable() and c != "\ufffd"]
            for text in (printed, result("GENERATE", flags)["text"])
        ]
        self.assertGreater(len(visible[0]), 20)
        self.assertEqual(*visible)

    def test_a_conversation_remembers_its_turns(self):
        flags = f"--model={self.folder} --chat --json --max_tokens=6 --system=cat"
        done = run("GENERATE", flags, stdin="the mat\r\n\n{{ 6 * 7 }}")
        replies = [json.loads(line) for line in done.stdout.split("\n")[:-1]]
        messages = [{"role": "system", "content": "cat"}]
        for question, reply in zip(["the mat", "{{ 6 * 7 }}"], replies, strict=True):
            messages.append({"role": "user", "content": question})
            self.assertEqual(reply["ids"], greedy(self.model, chat_prompt(messages), 6))
            messages.append({"role": "assistant", "content": reply["text"]})

        done = run("GENERATE", flags, stdin="the cat sat\n" * 12)
        self.assertEqual((done.returncode, done.stdout.count("\n")), (0, 12))
        self.assertIn("oldest turn", done.stderr)

    def test_draws_follow_temperature_top_k_and_top_p(self):
        # A template that ignores the history makes every line of a conversation the same draw.
        folder = models.make("llama")
        (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
        logits = self.model(torch.tensor([self.ids])).logits[0, -1].detach()
        best = (logits / 0.7).topk(6)
        chances = best.values.softmax(0)
        top_p = (chances[:3].sum() - 0.01).item()
        flags = f"--chat --json --max_tokens=1 --temperature=0.7 --top_k=6 --top_p={top_p}"
        done = run("GENERATE", f"--model={folder} {flags}", stdin=f"{PROMPT}\n" * 600)
        counts = collections.Counter(
            json.loads(line)["ids"][0] for line in done.stdout.split("\n")[:-1]
        )
        self.assertEqual(set(counts), set(best.indices[:3].tolist()))
        for token, chance in zip(best.indices[:3], chances[:3] / chances[:3].sum(), strict=True):
            self.assertAlmostEqual(counts[token.item()] / 600, chance.item(), delta=0.07)

    @mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="")
    def test_cuda_without_a_gpu_says_what_is_missing(self):
        for program, flags in [
            ("GENERATE", f"--model={self.folder} --prompt=a"),
            ("EVALUATE", f"--model={self.folder} --data=absent"),
            ("TRAIN", "--data=absent --pipeline=2"),
        ]:
            with self.subTest(program):
                done = run(program, f"{flags} --device=cuda")
                self.assertEqual((done.returncode, done.stderr.count("\n")), (1, 1), done.stderr)
                self.assertRegex(done.stderr, "(for the CPU only|finds no GPU).*--device=cpu")

    def test_bad_usage(self):
        model = f"--model={self.folder}"
        for program, flags, code, message in [
            ("GENERATE", model, 2, "give a --prompt"),
            ("GENERATE", "--prompt=a", 2, "--model"),
            ("GENERATE", f"{self.flags} --top_p=2", 2, "--top_p must be"),
            ("GENERATE", f"{model} --prompt=", 2, "give a --prompt"),
            ("GENERATE", f"{model} --prompt={'z' * 128}", 1, "only 128 positions"),
            ("GENERATE", "--model=/absent --prompt=a", 1, "does not exist"),
            ("EVALUATE", model, 2, "--data"),
            ("EVALUATE", f"{model} --data=x --context=129", 2, "only 128 positions"),
        ]:
            with self.subTest(flags):
                done = run(program, flags)
                self.assertEqual((done.returncode, done.stdout), (code, ""))
                self.assertIn(message, done.stderr)


if __name__ == "__main__":
    unittest.main()
