"""Runs the classifier as a user would, on small files in MNIST's format."""

import gzip
import json
import os
import random
import signal
import struct
import subprocess
import tempfile
import time
import unittest
import zipfile
from pathlib import Path

EPOCHS = 8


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


def column(out, name):
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line[name] for line in lines if name in line}


def saved_tensors(out):
    with zipfile.ZipFile(out / "last.pt") as archive:
        return [archive.read(name) for name in archive.namelist() if "/data/" in name]


class TrainTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_digits(self.folder, "train", 165, "")
        write_digits(self.folder, "t10k", 40, ".gz")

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
        self.assertGreater(column(unbroken, "valid/accuracy")[165 * EPOCHS], 0.9)

        # It cannot reach this many epochs before the signal, however slow the test is.
        command = self.command(broken, "--epochs=100000")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            metrics = broken / "metrics.jsonl"
            while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.002)
            process.send_signal(signal.SIGINT)
        self.assertEqual(process.returncode, 130)
        epochs = f"--epochs={max(EPOCHS, len(column(broken, 'epoch')) + 1)}"
        self.assertIn("Resuming after step", self.train(broken, epochs))
        self.train(unbroken, epochs)
        self.assertGreater(len(saved_tensors(unbroken)), 30)
        self.assertEqual(saved_tensors(broken), saved_tensors(unbroken))

        self.assertIn("Already finished", self.train(broken, "--data_parallel=1"))
        self.assertIn("--batch=16", self.train(broken, "--batch=8", "--data_parallel=1", code=1))

    def test_generates_images_by_default(self):
        out = self.folder / "out"
        self.assertIn("generated", self.train(out, "--data=", "--epochs=1", "--batch=64"))
        self.assertGreater(column(out, "valid/accuracy")[8192], 0.5)

    def test_names_a_bad_file(self):
        images = self.folder / "train-images-idx3-ubyte"
        for contents, message in ((images.read_bytes()[:-1], "cut off"), (b"<html>", "not an idx")):
            images.write_bytes(contents)
            errors = self.train(self.folder / "out", "--data_parallel=1", code=1)
            self.assertRegex(errors, f"{images.name}.*{message}")
        self.train(self.folder / "out", "--batch=1", code=2)


if __name__ == "__main__":
    unittest.main()
