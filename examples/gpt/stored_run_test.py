"""A run folder that an earlier release wrote still resumes, and its profile still plans.

Each folder under stored_runs/ is two steps of FLAGS and its MORE_FLAGS, and must never be written
again. Its later_losses.json holds the next two losses of the release that wrote it, and any
later_valid_losses.json those of validation.
"""

import json
import os
import shutil
import struct
import subprocess
import unittest
from pathlib import Path

from lm.testing.programs import new_folder, train

FLAGS = (
    "--layers=1 --width=4 --heads=1 --vocab=8 --context=4 --batch=4 --microbatch=2 --lr=0.05 "
    "--warmup=0 --lr_schedule=constant --valid_fraction=0 --sample=0"
)
MORE_FLAGS = {
    "format_1": "",
    "format_2": "--valid_fraction=0.2 --valid_every=1 --keep_best=valid_loss --ema_decay=0.5",
}
STORED = sorted(Path("examples/gpt/stored_runs").iterdir())


class StoredRunTest(unittest.TestCase):
    def setUp(self):
        self.assertTrue(STORED)
        self.data = new_folder() / "tokens.bin"
        self.data.write_bytes(struct.pack("<200H", *(i * i % 7 for i in range(200))))

    def test_a_new_run_has_the_same_first_losses(self):
        for stored in STORED:
            run = train(f"{FLAGS} {MORE_FLAGS[stored.name]} --data={self.data} --steps=2")
            lines = (stored / "metrics.jsonl").read_text().splitlines()
            for got, wanted in zip(run.metrics(), map(json.loads, lines), strict=True):
                self.assertAlmostEqual(got["loss"] / wanted["loss"], 1, delta=1e-5)

    def test_resumes_with_the_losses_of_its_own_release(self):
        for stored in STORED:
            for layout in ["--pipeline=2", "--pipeline=1 --data_parallel=2 --shard_optimizer"]:
                out = shutil.copytree(stored, new_folder() / "run", copy_function=shutil.copyfile)
                more = MORE_FLAGS[stored.name]
                run = train(f"{FLAGS} {more} {layout} --data={self.data} --steps=4", out)
                self.assertIn("Resuming after step 2", run.stderr)
                for name in ["loss", "valid_loss"] if more else ["loss"]:
                    expected = json.loads((stored / f"later_{name}es.json").read_text())
                    for line, wanted in zip(run.metrics()[2:], expected, strict=True):
                        self.assertAlmostEqual(line[name] / wanted, 1, delta=1e-4)

    def test_format_2_keeps_its_best(self):
        stored = Path("examples/gpt/stored_runs/format_2")
        out = shutil.copytree(stored, new_folder() / "run", copy_function=shutil.copyfile)
        run = train(f"{FLAGS} {MORE_FLAGS[stored.name]} --data={self.data} --steps=2", out)
        best = min(run.metrics(), key=lambda line: line["valid_loss"])
        self.assertIn(f"is {best['valid_loss']:.4g}, at step {best['step']}.", run.stderr)

    def test_its_profile_gives_a_plan(self):
        for stored in STORED:
            flags = [f"--profile={stored}/profile.json", "--ranks=2", "--microbatches=2", "--json"]
            plan = json.loads(subprocess.check_output([os.environ["PLAN"], *flags]))
            self.assertEqual(plan["parts"][-1][-1][1], 3)


if __name__ == "__main__":
    unittest.main()
