"""Fine-tunes a small random GPT-2 beside `transformers`, and hands the result back to it."""

import json
import math
import random
import shutil
import unittest

import numpy
import safetensors.torch
import tokenizers
import torch
import transformers

from lm.testing.programs import new_folder, train

STEPS, BATCH, CONTEXT, RATE, WARMUP, DECAY, CLIP = 10, 4, 12, 3e-3, 3, 0.1, 0.5
FLAGS = (
    f"--steps={STEPS} --batch={BATCH} --microbatch=3 --context={CONTEXT} --lr={RATE} "
    f"--warmup={WARMUP} --weight_decay={DECAY} --clip={CLIP} --noshuffle --valid_fraction=0 "
    "--dropout=0 --sample=3"
)
WORDS = "the cat's sat on a naïve mat, 42 times. \n 你好 <|endoftext|>"
TEXT = " ".join(random.Random(0).choices(WORDS.split(" "), k=1000))


def make_model(**options):
    folder = new_folder()
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [TEXT], 280, show_progress=False, special_tokens=["<|endoftext|>"]
    )
    tokenizer.save_model(str(folder))
    shape = {"n_layer": 2, "n_embd": 24, "n_head": 3, "n_positions": 16, "vocab_size": 283}
    config = transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0, **options)
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config)
    for parameter in model.parameters():  # Biases of zero would hide a mistake.
        parameter.detach().normal_(0, 0.2)
    model.save_pretrained(folder)
    return folder


def rate(step):
    if step <= WARMUP:
        return RATE * step / WARMUP
    return RATE * (0.55 + 0.45 * math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP)))


def loss_of(model, tokens, first, count):
    rows = torch.tensor(tokens).unfold(0, CONTEXT + 1, CONTEXT)[first : first + count]
    logits = model(rows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def tokens_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)


def reference(folder):
    model = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    tokens = tokens_of(folder)
    optimizer = torch.optim.AdamW(
        [
            {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": DECAY},
            {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0},
        ]
    )
    lines = []
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = loss_of(model, tokens, (step - 1) * BATCH, BATCH)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        for group in optimizer.param_groups:
            group["lr"] = rate(step)
        optimizer.step()
        lines.append([loss.item(), norm.item(), rate(step)])
    return lines, model


class FineTuningTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        torch.set_num_threads(1)
        transformers.logging.disable_progress_bar()
        cls.data = new_folder() / "text"
        cls.data.write_text(TEXT, encoding="utf-8")
        cls.init = make_model()
        cls.lines, cls.tuned = reference(cls.init)

    def follows(self, init, flags="--pipeline=1", lines=None):
        run = train(f"--init={init} --data={self.data} {FLAGS} {flags}")
        got = [[line["loss"], line["grad_norm"], line["lr"]] for line in run.metrics()]
        numpy.testing.assert_allclose(got, lines or self.lines, rtol=1e-4)
        return run.out / "model"

    def load(self, folder):
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, output_loading_info=True
        )
        self.assertFalse(any(report.values()), report)
        return model

    def without_weights(self):
        folder = shutil.copytree(self.init, new_folder() / "init")
        weights = safetensors.torch.load_file(self.init / "model.safetensors")
        (folder / "model.safetensors").unlink()
        return folder, weights

    def test_steps_and_the_written_model(self):
        for layout in ["--pipeline=3", "--pipeline=2 --data_parallel=2 --shard_optimizer"]:
            folder = self.follows(self.init, layout)
            got, want = self.load(folder).state_dict(), self.tuned.state_dict()
            for name in [name for name in want if name.endswith("c_attn.bias")]:
                # The keys' bias has no true gradient, so AdamW moves it by rounding errors alone.
                got[name][24:48] = want[name][24:48]
            torch.testing.assert_close(got, want, rtol=1e-4, atol=2e-5)
            self.assertEqual(tokens_of(folder), tokens_of(self.init))

    def test_bare_keys_with_old_masks(self):
        folder, weights = self.without_weights()
        weights = {key.removeprefix("transformer."): value for key, value in weights.items()}
        weights["h.0.attn.bias"] = torch.ones(1, 1, 16, 16).tril()
        weights["h.1.attn.masked_bias"] = torch.tensor(-1e4)
        safetensors.torch.save_file(weights, folder / "model.safetensors")
        self.follows(folder, "--pipeline=2")

    def test_keys_of_a_compiled_and_distributed_model(self):
        folder, weights = self.without_weights()
        weights = {f"module._orig_mod.{key}": value for key, value in weights.items()}
        safetensors.torch.save_file(weights, folder / "model.safetensors")
        self.follows(folder)

    def test_pickled_weights_and_tokens_without_a_tokenizer(self):
        folder, weights = self.without_weights()
        weights["lm_head.weight"] = weights["transformer.wte.weight"]
        torch.save(weights, folder / "pytorch_model.bin")
        numpy.array(tokens_of(folder), "<u2").tofile(folder.parent / "tokens.bin")
        (folder / "vocab.json").unlink()
        (folder / "merges.txt").unlink()
        others = ["vocab.txt", "spiece.model", "tokenizer.model"]
        for name in others:
            (folder / name).write_text(name)
        written = self.follows(folder, f"--pipeline=1 --data={folder.parent}/tokens.bin")
        self.assertEqual([(written / name).read_text() for name in others], others)

        weights["lm_head.weight"] = weights["lm_head.weight"].clone()
        weights["lm_head.weight"][282] += 1
        torch.save(weights, folder / "pytorch_model.bin")
        self.assertIn("ties the two", train(f"--init={folder}").stderr)
        # A run that has begun has its own weights, and goes on.
        flags = f"--init={folder} {FLAGS} --data={folder.parent}/tokens.bin --pipeline=1"
        self.assertEqual(len(train(f"{flags} --steps=11", written.parent).metrics()), 11)

    def test_integer_weights_are_refused(self):
        folder, weights = self.without_weights()
        key = "transformer.h.1.mlp.c_fc.weight"
        weights[key] = (weights[key] * 100).to(torch.int8)
        safetensors.torch.save_file(weights, folder / "model.safetensors")
        self.assertIn(f"{key} is int8", train(f"--init={folder}").stderr)

    def test_the_embedding_under_the_name_of_the_head(self):
        folder, weights = self.without_weights()
        weights["lm_head.weight"] = weights.pop("transformer.wte.weight")
        safetensors.torch.save_file(weights, folder / "model.safetensors")
        self.follows(folder)

    def test_other_widths_and_epsilon(self):
        folder = make_model(n_inner=40, layer_norm_epsilon=0.01)
        written = self.follows(folder, lines=reference(folder)[0])
        self.assertEqual(self.load(written).config.n_inner, 40)

    def test_a_resume_refuses_another_dropout_or_epsilon(self):
        folder = make_model()
        config = json.loads((folder / "config.json").read_text())
        flags = (
            f"--init={folder} {FLAGS.replace('--dropout=0', '')} --data={self.data} --pipeline=1"
        )
        out = train(f"{flags} --steps=1").out
        for key in ["attn_pdrop", "embd_pdrop", "layer_norm_epsilon"]:
            (folder / "config.json").write_text(json.dumps(config | {key: 0.25}))
            run = train(f"{flags} --steps=2", out)
            self.assertEqual(run.code, 1)
            self.assertIn(f"{key} was {config[key]} and is now 0.25", run.stderr)

    def test_each_dropout_rate_of_the_config_counts(self):
        rates = {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}
        flags = f"{FLAGS.replace('--dropout=0', '')} --data={self.data} --pipeline=1 --steps=1"
        losses = {round(self.lines[0][0], 4)}
        for key in rates:
            run = train(f"--init={make_model(**rates | {key: 0.5})} {flags}")
            losses.add(round(run.metrics()[0]["loss"], 4))
            written = json.loads((run.out / "model/config.json").read_text())
            self.assertEqual({name: written[name] for name in rates}, rates | {key: 0.5})
        self.assertEqual(len(losses), 4)

    def test_a_byte_level_model_loads_and_can_be_tuned(self):
        shape = "--layers=1 --width=16 --heads=2 --pipeline=1"
        run = train(f"--data={self.data} {FLAGS} {shape} --valid_fraction=0.1 --valid_sequences=5")
        self.assertEqual(run.code, 0, run.stderr)
        folder, tokens = run.out / "model", list(TEXT.encode())
        model, tokenizer = self.load(folder), transformers.AutoTokenizer.from_pretrained(folder)
        self.assertEqual(tokenizer.encode(TEXT), tokens)
        self.assertEqual(tokenizer.decode(tokens), TEXT)
        self.assertEqual(model.generate(torch.tensor([[65]]), max_new_tokens=5).shape, (1, 6))

        valid = loss_of(model, tokens[-round(len(tokens) * 0.1) :], 0, 5).item()
        printed = float(run.stderr.split("Validation loss ")[-1].split()[0])
        self.assertAlmostEqual(printed, valid, delta=1e-3)
        self.follows(folder, lines=reference(folder)[0])


if __name__ == "__main__":
    unittest.main()
