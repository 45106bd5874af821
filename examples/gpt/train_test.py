"""The trainer as users run it: on any layout, and with bad input."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SMALL = "--layers=4 --width=32 --heads=2 --context=16 --steps=10 --sample=2 --valid_fraction=0.001"


def train(flags):
    out = Path(tempfile.mkdtemp(dir=os.environ["TEST_TMPDIR"]))
    command = [os.environ["TRAIN"], *SMALL.split(), f"--out={out}", *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False), out


class TrainTest(unittest.TestCase):
    def metrics(self, flags):
        done, out = train(f"--dropout=0.1 --batch=8 --microbatch=3 {flags}")
        self.assertEqual(done.returncode, 0, done.stderr)
        return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]

    def test_the_layout_does_not_change_the_result(self):
        expected = self.metrics("--pipeline=1")
        self.assertEqual([line["step"] for line in expected], list(range(1, 11)))
        for flags in ["--pipeline=2", "--pipeline=3 --partition=1,4,1", "--pipeline=5"]:
            for want, got in zip(expected, self.metrics(flags), strict=True):
                for key in ["loss", "grad_norm"]:
                    self.assertAlmostEqual(got[key] / want[key], 1, delta=1e-4, msg=flags)

    def test_bad_input_gets_one_message(self):
        folder = Path(os.environ["TEST_TMPDIR"])
        (folder / "empty").write_text("")
        (folder / "short").write_text("abc")
        for flags, code, message in [
            (f"--data={folder}/absent", 1, "No such file"),
            (f"--data={folder}/empty", 1, "is empty"),
            (f"--data={folder}/short", 1, "too short"),
            ("--layers=1 --pipeline=4", 2, "fewer layers (3) than stages (4)"),
            ("--heads=5", 2, "must divide"),
            ("--batch=0", 2, "--batch"),
            ("--width=-8", 2, "--width"),
            ("--device=cuda", 1, "GPU"),
        ]:
            with self.subTest(flags):
                done, _ = train(flags)
                self.assertEqual(done.returncode, code)
                self.assertEqual(len(done.stderr.splitlines()), 1, done.stderr)
                self.assertIn(message, done.stderr)


if __name__ == "__main__":
    unittest.main()
