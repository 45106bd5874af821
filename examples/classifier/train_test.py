"""Runs the classifier as a user would, on small files in MNIST's format."""

import gzip
import json
import os
import random
import shutil
import signal
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import torch
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

EPOCHS = 8
# A run of the release that kept its state in last.pt, stopped within an epoch. Never rewrite it.
STORED = Path("examples/classifier/stored_runs/last_pt")


def write_digits(folder, part, count, suffix):
    """Each class is noise with a bright band of its own."""
    generator = random.Random(count)
    labels = bytes(generator.randrange(10) for _ in range(count))
    images = bytearray(generator.randbytes(count * 784))
    for i, label in enumerate(labels):
        start = i * 784 + (label + 2) * 56
        images[start : start + 56] = b"\xff" * 56
    pack = gzip.compress if suffix else bytes
    header = struct.pack(">4I", 0x803, count, 28, 28)
    (folder / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(header + images))
    header = struct.pack(">2I", 0x801, count)
    (folder / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(pack(header + labels))
    return torch.tensor(images).view(count, 1, 28, 28) / 255, torch.tensor(list(labels))


def column(out, name):
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line[name] for line in lines if name in line}


def newest_step(out):
    return max(int(path.name.removeprefix("step-")) for path in (out / "checkpoints").iterdir())


def checkpoint(out, step):
    """As PyTorch reads it."""
    dcp_to_torch_save(out / f"checkpoints/step-{step}", out / "read.pt")
    return torch.load(out / "read.pt")


class TrainTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_digits(self.folder, "train", 165, "")
        self.valid = write_digits(self.folder, "t10k", 40, ".gz")

    def command(self, out, *flags):
        common = [f"--data={self.folder}", f"--epochs={EPOCHS}", "--batch=16"]
        return [os.environ["TRAIN"], *common, f"--out={out}", *flags]

    def train(self, out, *flags, code=0):
        command = self.command(out, *flags)
        result = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
        self.assertEqual(result.returncode, code, result.stderr)
        return result.stderr

    def test_learns_and_resumes_exactly_after_ctrl_c(self):
        unbroken, broken = self.folder / "unbroken", self.folder / "broken"
        self.train(unbroken)
        accuracies = list(column(unbroken, "valid_accuracy").values())
        self.assertEqual(len(accuracies), EPOCHS)
        self.assertGreater(accuracies[-1], 0.9)

        # It cannot reach this many epochs before the signal, however slow the test is.
        command = self.command(broken, "--epochs=100000")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            metrics = broken / "metrics.jsonl"
            while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.002)
            process.send_signal(signal.SIGINT)
        self.assertEqual(process.returncode, 130)
        epochs = f"--epochs={int(max(column(broken, 'epoch').values())) + 2}"
        self.assertIn("Resuming after step", self.train(broken, epochs))
        unbroken = self.folder / "as_long"
        self.train(unbroken, epochs)
        ends = [checkpoint(out, newest_step(unbroken)) for out in (broken, unbroken)]
        for part in ("model", "optimizer"):
            torch.testing.assert_close(ends[0][part], ends[1][part], rtol=0, atol=0)

        self.assertIn("already finished", self.train(broken, epochs, "--data_parallel=1"))
        self.assertIn("images was", self.train(broken, "--data=", "--data_parallel=1", code=1))

    def test_stops_early_on_a_pipeline_with_replicas_and_exports_the_best(self):
        out = self.folder / "out"
        flags = ["--epochs=50", "--patience=2", "--pipeline=2", "--microbatch=4", "--keep=1"]
        errors = self.train(out, *flags)
        self.assertIn("Pipeline of 2, 2 replicas", errors)
        self.assertIn("Stopped early", errors)
        accuracies = column(out, "valid_accuracy")
        best = max(accuracies, key=accuracies.get)
        self.assertEqual(list(accuracies)[-3], best)

        model = nn.Sequential(
            *(nn.Conv2d(1, 8, 5), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 16, 5), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(256, 10)),
        ).eval()
        model.load_state_dict(torch.load(out / "model.pt"), strict=True)
        images, labels = self.valid
        scores = model(images)
        self.assertAlmostEqual(scores.argmax(1).eq(labels).double().mean().item(), accuracies[best])
        loss = nn.functional.cross_entropy(scores, labels).item()
        self.assertAlmostEqual(loss / column(out, "valid_loss")[best], 1, delta=1e-4)

    def test_resumes_a_last_pt(self):
        out = shutil.copytree(STORED, self.folder / "out", copy_function=shutil.copyfile)
        self.assertIn("use another --out", self.train(out, "--data=", code=1))
        self.assertEqual(len(list(out.iterdir())), len(list(STORED.iterdir())))

        last = torch.load(STORED / "last.pt")
        updates = int(last["optimizer"]["0.weight.step"])
        errors = self.train(out, f"--epochs={last['epochs'] + 2}", "--keep=9", "--pipeline=2")
        self.assertIn(f"Resuming after step {updates}.", errors)
        self.assertEqual(next(iter(column(out, "epoch").values())), (last["step"] + 16) / 165)
        # The job has saved that step again, as its first best, from what it had restored.
        saved = checkpoint(out, updates)
        self.assertEqual(saved["baton"]["best_step"], updates)
        torch.testing.assert_close(saved["model"], last["model"], rtol=0, atol=0)
        states = saved["optimizer"]["state"]
        flat = {f"{name}.{key}": it for name in states for key, it in states[name].items()}
        torch.testing.assert_close(flat, last["optimizer"], rtol=0, atol=0)
        for name, now in [("last.pt", out), ("metrics.jsonl", out / "earlier_logs")]:
            self.assertEqual((now / name).read_bytes(), (STORED / name).read_bytes())

    def test_generates_images_by_default(self):
        out = self.folder / "out"
        errors = self.train(out, "--data=", "--epochs=1", "--batch=64", "--keep_best=none")
        self.assertIn("generated", errors)
        self.assertNotIn("The best", errors)
        self.assertGreater(column(out, "valid_accuracy")[128], 0.5)

    def test_names_a_bad_file(self):
        images = self.folder / "train-images-idx3-ubyte"
        for contents, message in ((images.read_bytes()[:-1], "cut off"), (b"<html>", "not an idx")):
            images.write_bytes(contents)
            errors = self.train(self.folder / "out", "--data_parallel=1", code=1)
            self.assertRegex(errors, f"{images.name}.*{message}")
        self.train(self.folder / "out", "--batch=0", code=2)


if __name__ == "__main__":
    unittest.main()
