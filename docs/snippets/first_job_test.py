"""The program that opens docs/job.md does what the page says."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path


class FirstJobTest(unittest.TestCase):
    def test_learns_stops_early_and_exports(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        program = Path(os.environ["PROGRAM"]).absolute()
        done = subprocess.run([program], cwd=folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("Pipeline of 2, 2 replicas", done.stderr)
        self.assertIn("Stopped early", done.stderr)
        lines = map(json.loads, (folder / "runs/a/metrics.jsonl").read_text().splitlines())
        self.assertGreater(max(line.get("valid_accuracy", 0) for line in lines), 0.9)
        self.assertTrue((folder / "runs/a/model.pt").exists())


if __name__ == "__main__":
    unittest.main()
