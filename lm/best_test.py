"""A run that overfits stops by itself, and exports its best checkpoint."""

import json
import random
import unittest

from lm.testing.programs import new_folder, result, train

FLAGS = "--layers=1 --width=32 --heads=1 --context=16 --batch=8 --lr=0.01 --sample=4 --keep=1"
BEST = "--keep_best=valid_loss --patience=3"


class BestTest(unittest.TestCase):
    def setUp(self):
        generator = random.Random(0)
        self.data, self.valid = new_folder() / "text", new_folder() / "text"
        self.data.write_text("".join(generator.choices("abcdefgh", k=300)))
        self.valid.write_text("".join(generator.choices("abcdefgh", k=161)))
        self.flags = f"{FLAGS} --data={self.data} --valid_data={self.valid}"

    def test_stops_and_exports_the_best(self):
        for extra in ["", "--ema_decay=0.9 --pipeline=2"]:
            with self.subTest(extra):
                run = train(f"{self.flags} {BEST} {extra}")
                losses = {m["step"]: m["valid_loss"] for m in run.metrics() if "valid_loss" in m}
                best, last = min(losses, key=losses.get), max(losses)
                self.assertEqual(list(losses)[-4], best)
                self.assertLess(last, 400)
                kept = {path.name for path in (run.out / "checkpoints").iterdir()}
                self.assertEqual(kept, {f"step-{best}", f"step-{last}"})
                model = run.out / "model"
                exported = result("EVALUATE", f"--model={model} --data={self.valid} --context=16")
                self.assertAlmostEqual(exported["loss"] / losses[best], 1, delta=1e-4)

                written = (model / "model.safetensors").stat().st_mtime_ns
                again = train(f"{self.flags} {BEST} {extra}", run.out)
                self.assertIn("already finished", again.stderr)
                self.assertEqual(max(line["step"] for line in again.metrics()), last)
                self.assertEqual((model / "model.safetensors").stat().st_mtime_ns, written)

    def test_a_finished_run_exports_again_without_its_average(self):
        run = train(f"{self.flags} --steps=5 --ema_decay=0.9")
        averaged = (run.out / "model/model.safetensors").read_bytes()
        self.assertTrue(json.loads((run.out / "model/config.json").read_text())["baton_averaged"])
        train(f"{self.flags} --steps=5", run.out).metrics()
        self.assertNotEqual((run.out / "model/model.safetensors").read_bytes(), averaged)

    def test_bad_flags(self):
        for flags, message in [
            (f"{BEST} --valid_data= --valid_fraction=0", "needs validation data"),
            ("--patience=3", "patience needs a metric"),
            ("--keep_best=valid_accuracy", "The metrics are"),
            ("--ema_decay=1", "below 1"),
        ]:
            run = train(f"{self.flags} {flags}")
            self.assertEqual(run.code, 2, run.stderr)
            self.assertIn(message, run.stderr)


if __name__ == "__main__":
    unittest.main()
