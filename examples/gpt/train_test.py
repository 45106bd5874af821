"""The trainer as users run it: on any layout, again, and with bad input."""

import array
import bz2
import gzip
import json
import os
import re
import shutil
import unittest
from unittest import mock

from lm.testing import programs
from lm.testing.programs import new_folder, train

SMALL = "--layers=4 --width=32 --heads=2 --context=16 --steps=10 --sample=2 --valid_fraction=0.001"
TINY = "--layers=1 --width=8 --heads=1 --context=4 --batch=2 --steps=2 --sample=4 --pipeline=1"


class LayoutTest(unittest.TestCase):
    @staticmethod
    def metrics(flags):
        return train(f"{SMALL} --dropout=0.1 --batch=8 --microbatch=3 {flags}").metrics()

    @classmethod
    def setUpClass(cls):
        cls.expected = cls.metrics("--pipeline=1")

    def difference(self, flags):
        pairs = list(zip(self.expected, self.metrics(flags), strict=True))
        return max(abs(b[key] / a[key] - 1) for a, b in pairs for key in ["loss", "grad_norm"])

    def test_the_layout_does_not_change_the_result(self):
        self.assertEqual([line["step"] for line in self.expected], list(range(1, 11)))
        for flags in [
            "--pipeline=2",
            "--pipeline=3 --partition=1,4,1 --schedule=1f1b",
            "--pipeline=5 --schedule=gpipe --partition=uniform",
            "--schedule=interleaved --chunks=2 --partition=parameters --recompute=full",
            "--schedule=zb_h1 --data_parallel=2 --shard_optimizer",
            "--schedule=zb_h2",
            "--schedule=gpipe --partition=uniform --recompute=auto --memory_budget=512KiB",
            "--schedule=zb_v --recompute=selective",
            "--pipeline=1 --data_parallel=2",
        ]:
            with self.subTest(flags):
                self.assertLess(self.difference(flags), 1e-4)

    def test_bf16_differs_from_fp32_but_stays_near(self):
        self.assertTrue(1e-6 < self.difference("--precision=bf16") < 0.05)


class RunTest(unittest.TestCase):
    def test_the_model_follows_the_last_checkpoint(self):
        first = train(TINY)
        self.assertEqual(len(first.metrics()), 2)
        self.assertRegex(first.stderr, r"(?s)Validation loss \d.*Sample:.*The run is in")
        weights = first.out / "model/model.safetensors"
        original, stamp = weights.read_bytes(), weights.stat().st_mtime_ns

        again = train(TINY, first.out)
        self.assertEqual(len(again.metrics()), 2)
        self.assertIn("already", again.stderr)
        self.assertEqual(weights.stat().st_mtime_ns, stamp)

        # As after a kill before the model was written.
        stale = shutil.move(first.out / "model", new_folder())
        self.assertEqual(len(train(TINY, first.out).metrics()), 2)
        self.assertEqual(weights.read_bytes(), original)

        self.assertEqual(len(train(f"{TINY} --steps=3", first.out).metrics()), 3)
        later = weights.read_bytes()
        self.assertNotEqual(later, original)
        shutil.copytree(stale, first.out / "model", dirs_exist_ok=True)
        self.assertEqual(len(train(f"{TINY} --steps=3", first.out).metrics()), 3)
        self.assertEqual(weights.read_bytes(), later)
        self.assertEqual(list(first.out.glob(".model*")), [])

    def test_a_resume_needs_the_same_model_and_tokens(self):
        folder = new_folder()
        for name, text in [("a", "abcd"), ("moved", "abcd"), ("other", "abce")]:
            (folder / name).write_text(text * 50)
        out = train(f"{TINY} --data={folder}/a").out
        self.assertEqual(len(train(f"{TINY} --data={folder}/moved --steps=3", out).metrics()), 3)
        for flags, setting in [(f"{folder}/other", "data"), (f"{folder}/a --width=16", "width")]:
            run = train(f"{TINY} --steps=4 --data={flags}", out)
            self.assertNotEqual(run.code, 0)
            self.assertIn(setting, run.stderr)

    def test_a_resume_survives_damage_around_its_checkpoint_and_names_its_changes(self):
        out = train(f"{TINY} --lr=0.5").out
        (out / "model/config.json").write_text('{"n_la')
        run = train(f"{TINY} --steps=3", out)
        self.assertEqual(len(run.metrics()), 3)
        self.assertIn("changes steps from 2 to 3, lr from 0.5 to 0.002.", run.stderr)
        (out / "options.json").unlink()
        self.assertEqual(len(train(f"{TINY} --steps=4", out).metrics()), 4)
        (out / "model/model.safetensors").unlink()
        self.assertEqual(train(f"{TINY} --steps=4", out).code, 0)
        whole = {file: file.read_bytes() for file in (out / "model").iterdir()}
        for damage in [
            lambda: os.truncate(out / "model/model.safetensors", 100),
            (out / "model/config.json").unlink,
            (out / "model/vocab.json").unlink,
        ]:
            damage()
            self.assertEqual(train(f"{TINY} --steps=4", out).code, 0)
            self.assertEqual({file: file.read_bytes() for file in (out / "model").iterdir()}, whole)

    def test_a_cache_that_cannot_be_written_is_only_a_warning(self):
        data = new_folder() / "text.gz"
        data.write_bytes(gzip.compress(b"abcd" * 50))
        usual = train(f"{TINY} --data={data}").metrics()
        broken = programs.environment() | {"BATON_CACHE": "/dev/null"}
        with mock.patch.object(programs, "environment", return_value=broken):
            run = train(f"{TINY} --data={data}")
        self.assertEqual(run.metrics()[-1]["loss"], usual[-1]["loss"])
        self.assertEqual(run.stderr.count("is not cached"), 1)

    def test_every_flag_is_recorded(self):
        flags = set(
            re.findall(r"^ +--(\w+) \(", programs.run("TRAIN", "--help").stdout, re.MULTILINE)
        )
        self.assertLessEqual({"lr", "lora_rank", "timeout"}, flags)
        out = train(f"{TINY} --timeout=1m --export_dtype=bf16").out
        options = json.loads((out / "options.json").read_text())
        self.assertEqual(flags - set(options) - set(options["notes"]), {"out"})
        changes = "export_dtype from bf16 to fp32, timeout from 1m to 10m."
        self.assertIn(changes, train(f"{TINY} --steps=3", out).stderr)

    def test_a_file_a_folder_and_tokens_train_alike(self):
        folder = new_folder()
        text = bytes(range(256))
        (folder / "file").write_bytes(text[1:])
        (folder / "tokens.bin").write_bytes(array.array("H", list(text[1:])).tobytes())
        for name, part in [("1", text[1:99]), ("2/x", text[99:]), (".a", b"no"), ("z.png", b"\0")]:
            (folder / "many" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "many" / name).write_bytes(part)
        runs = [train(f"{TINY} --data={folder}/{name}") for name in ["file", "tokens.bin", "many"]]
        self.assertEqual(len({tuple(line["loss"] for line in run.metrics()) for run in runs}), 1)
        self.assertIn("z.png", runs[2].stderr)

    def test_a_run_below_its_data_resumes(self):
        folder = new_folder()
        (folder / "text").write_text("abcd" * 50)
        out = train(f"{TINY} --data={folder}", folder / "runs/a").out
        self.assertEqual(len(train(f"{TINY} --data={folder} --steps=3", out).metrics()), 3)
        self.assertIn("among its --data", train(f"{TINY} --data={folder}", folder).stderr)

    def test_a_tokenizer_that_was_added_to_the_model_stays(self):
        out = train(TINY).out
        (out / "model/vocab.txt").write_text("mine")
        self.assertEqual(len(train(f"{TINY} --steps=3", out).metrics()), 3)
        self.assertEqual((out / "model/vocab.txt").read_text(), "mine")

    def test_the_sample_cannot_steer_the_terminal(self):
        data = new_folder() / "escapes"
        data.write_bytes(b"\x1b[2J\x07\xc2\x9b\xff" * 50)
        run = train(f"{TINY} --data={data} --context=8 --sample=100")
        self.assertEqual(run.code, 0, run.stderr)
        self.assertIn("[2J", run.stderr)
        self.assertNotRegex(run.stderr, "[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class BadInputTest(unittest.TestCase):
    def refuses(self, flags, code, message, out=None):
        with self.subTest(flags):
            run = train(flags, out)
            self.assertEqual(run.code, code, run.stderr)
            self.assertEqual(len(run.stderr.splitlines()), 1, run.stderr)
            self.assertIn(message, run.stderr)

    def test_flags(self):
        for flags, message in [
            ("--layers=1 --pipeline=4", "fewer layers (3) than stages (4)"),
            ("--layers=1 --schedule=zb_v", "fewer layers (3) than stages (4)"),
            ("--heads=5", "must divide"),
            ("book.txt", 'unexpected argument "book.txt"'),
            ("--layers=4000 --width=200000", "of memory"),
            ("--partition=1,1", "add up to 2, but there are 6 layers"),
            ("--schedule=fastest", "schedule"),
            ("--recompute=auto", "memory_budget"),
            ("--precision=fp8", "precision"),
        ]:
            self.refuses(f"{SMALL} {flags}", 2, message)
        values = """batch=0 width=-8 heads=0 context=9999999999 steps=0 microbatch=-1 lr=nan
                lr=-1 lr=inf clip=nan weight_decay=-1 dropout=1 valid_fraction=1 warmup=-1 keep=0
                pipeline=0 data_parallel=0 threads=-1 chunks=0 sample=-1 save_every=-1 device=tpu
                lr_schedule=linear memory_budget=lots timeout=0 save_interval=soon"""
        for flag in values.split():
            self.refuses(f"{SMALL} --{flag}", 2, f"--{flag.split('=')[0]} must be")

    @unittest.skipIf(os.path.exists("/dev/nvidiactl"), "there may be a GPU")
    def test_cuda_without_a_gpu(self):
        self.refuses(f"{SMALL} --device=cuda", 1, "GPU")

    def test_data(self):
        folder = new_folder()
        os.mkfifo(folder / "pipe")
        (folder / "hidden").mkdir()
        for name, contents, message in [
            ("absent", None, "No such file"),
            ("pipe", None, "is a pipe"),
            ("hidden/.only", b"abc", "too short"),
            ("hidden", None, "is empty"),
            ("empty", b"", "is empty"),
            ("empty.bin", b"", "is empty"),
            ("odd.bin", b"a\0" * 99 + b"a", "odd number of bytes"),
            ("past.bin", b"a\0" * 99 + b"\0\1", "Pass --vocab=257"),
            ("late.bin", b"a\0" * (2**22 + 1) + b"\1\1", "Pass --vocab=258"),
            ("wide", ("text" * 99).encode("utf-16"), "UTF-16"),
            ("text.bz2", bz2.compress(bytes(range(256))), "compressed"),
            ("numpy.bin", b"\x93NUMPY" + b"a\0" * 99, "NumPy"),
            ("int32.bin", array.array("i", range(99)).tobytes(), "64-bit integers"),
            ("int64.bin", array.array("q", range(99)).tobytes(), "64-bit integers"),
            ("text.gz", gzip.compress(bytes(range(256))), "compressed"),
        ]:
            if contents is not None:
                (folder / name).write_bytes(contents)
            self.refuses(f"{SMALL} --data={folder / name}", 1, message)

    def test_init(self):
        source = train(TINY)
        model = source.out / "model"
        self.refuses("--init=/absent/gpt2", 1, "does not exist")
        self.refuses(f"--init={model} --context=5", 2, "only 4 positions")
        self.refuses(f"--init={model} --layers=2", 2, "the model of --init has 1")
        self.refuses(f"--init={model}", 2, "replace its own --init", source.out)
        config = json.loads((model / "config.json").read_text())
        for change in [
            {"model_type": "llama"},
            {"activation_function": "relu"},
            {"tie_word_embeddings": False},
            {"scale_attn_by_inverse_layer_idx": True},
            {"n_head": 3},
            {"n_embd": "8"},
            {"n_layer": -1},
            {"attn_pdrop": 2},
        ]:
            (model / "config.json").write_text(json.dumps(config | change))
            self.refuses(f"--init={model}", 1, f"config.json: {next(iter(change))} ")
        (model / "config.json").write_text("{")
        self.refuses(f"--init={model}", 1, "config.json is not valid JSON")
        (model / "config.json").write_text(json.dumps(config | {"n_layer": 2}))
        run = train(f"--init={model}")
        self.assertEqual((run.code, run.stderr.count("do not fit")), (1, 1))
        self.assertIn("transformer.h.1.", run.stderr)
        (model / "config.json").write_text(json.dumps(config))
        (model / "merges.txt").unlink()
        self.refuses(f"--init={model}", 1, "has no tokenizer")

    def test_a_model_that_no_run_wrote_is_kept(self):
        def keeps(out, foreign, flags=TINY):
            before = sorted(out.rglob("*"))
            self.refuses(flags, 2, f"{out / foreign}, which no run", out)
            self.assertEqual(sorted(out.rglob("*")), before)

        run = train(TINY).out
        project = new_folder()
        (project / "checkpoints").mkdir()
        shutil.copytree(run / "model", project / "model/gpt2")
        keeps(project, "model")
        keeps(project, "model", f"--init={project}/model/gpt2")

        copied = new_folder()
        shutil.copytree(run / "model", copied / "model")
        keeps(copied, "model")

        (run / "model/README.md").write_text("mine")
        keeps(run, "model/README.md")
        (run / "model/README.md").unlink()
        (run / "model/config.json").write_text("{}")
        keeps(run, "model")

    def test_a_run_without_its_checkpoints_is_kept(self):
        out = train(TINY).out
        shutil.rmtree(out / "checkpoints/step-2")
        self.refuses(TINY, 2, "no checkpoint to resume", out)
        self.assertEqual(len((out / "metrics.jsonl").read_text().splitlines()), 2)

    def test_other_files_with_a_runs_names_are_kept(self):
        for name in ["metrics.jsonl", "options.json", "plan.json", "profile.json", "trace.json"]:
            out = new_folder()
            (out / name).write_text("mine")
            run = train(TINY, out)
            self.assertEqual(run.code, 1)
            self.assertIn(f"would replace {out / name}", run.stderr)
            self.assertEqual([path.read_text() for path in out.iterdir()], ["mine"])

    def test_tidying_after_a_kill_removes_only_what_a_run_writes(self):
        out = new_folder()
        for name in [".model.partial/.baton-1.tmp", ".model.old/config.json", ".model.old/mine"]:
            (out / name).parent.mkdir(exist_ok=True)
            (out / name).touch()
        self.assertEqual(len(train(TINY, out).metrics()), 2)
        self.assertEqual(list(out.glob(".model*/*")), [out / ".model.old/mine"])
        self.assertEqual(list(out.glob("model/.*")), [])


if __name__ == "__main__":
    unittest.main()
