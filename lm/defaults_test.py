"""What the trainer chooses for the precision and the microbatch."""

import json
import unittest
from pathlib import Path

from lm.testing import models
from lm.testing.programs import new_folder, train


class DefaultsTest(unittest.TestCase):
    def setUp(self):
        data = new_folder() / "text"
        data.write_text("abcd" * 2000)
        self.flags = f"--data={data} --layers=1 --steps=1 --sample=0 --device=cpu"

    def chosen(self, name, flags, out=None):
        run = train(f"{self.flags} {flags}", out)
        self.assertEqual(run.code, 0, run.stderr)
        value = json.loads((run.out / "options.json").read_text())[name]
        self.assertIn(f"--{name}={value} ", run.stderr)
        return value

    def test_bf16_where_it_is_faster(self):
        faster = "bf16" if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else "fp32"
        self.assertEqual(self.chosen("precision", "--batch=1 --width=256"), faster)
        self.assertEqual(self.chosen("precision", "--batch=1 --width=16"), "fp32")

    def test_a_resumed_run_keeps_its_precision(self):
        for width, precision in [(256, "fp32"), (16, "bf16")]:
            flags = f"--batch=1 --width={width}"
            out = train(f"{self.flags} {flags} --precision={precision}").out
            self.assertEqual(self.chosen("precision", f"{flags} --steps=2", out), precision)

    def test_the_microbatch_follows_the_layout_only_without_dropout(self):
        for flags, expected in [
            ("", 16),
            ("--batch=8", 8),
            ("--batch=8 --data_parallel=2", 4),
            ("--pipeline=2 --layout=manual", 4),
            ("--microbatch=3", 3),
            ("--batch=8 --dropout=0.1", 2),
            ("--batch=8 --dropout=0.1 --pipeline=2", 2),
        ]:
            with self.subTest(flags):
                self.assertEqual(self.chosen("microbatch", f"--width=8 {flags}"), expected)

    def test_lora_takes_smaller_microbatches(self):
        self.flags = self.flags.replace("--layers=1", f"--init={models.make('llama')}")
        for rank, expected in [(0, 64), (2, 32)]:
            flags = f"--lora_rank={rank} --context=16 --batch=64"
            self.assertEqual(self.chosen("microbatch", flags), expected)


if __name__ == "__main__":
    unittest.main()
