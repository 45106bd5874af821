"""A run survives the loss of its terminal or its output, and saves by time."""

import json
import os
import signal
import subprocess
import time
import unittest

from lm.testing.programs import environment, new_folder, train

SHAPE = "--layers=2 --width=8 --heads=1 --context=4 --batch=2 --sample=2 --lr_schedule=constant"
LAYOUTS = ["--pipeline=1", "--pipeline=2 --partition=uniform"]


class StoppingTest(unittest.TestCase):
    def setUp(self):
        data = new_folder() / "text"
        data.write_text("abcd" * 50)
        self.data = data
        self.flags = f"{SHAPE} --data={data}"

    def start(self, flags, out, prefix=(), **streams):
        command = [*prefix, os.environ["TRAIN"], *f"{self.flags} {flags}".split(), f"--out={out}"]
        process = self.enterContext(subprocess.Popen(command, env=environment(), **streams))
        self.addCleanup(process.kill)
        return process

    def await_a_step(self, process, out):
        path = out / "metrics.jsonl"
        size = path.stat().st_size if path.exists() else 0
        while not path.exists() or path.stat().st_size == size:
            self.assertIsNone(process.poll())
            time.sleep(0.01)

    def assert_saved_its_last_step(self, out):
        last = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])["step"]
        self.assertTrue((out / f"checkpoints/step-{last}").is_dir())

    def test_ctrl_c_that_also_ends_the_reader_of_the_output(self):
        launcher = [os.environ["LAUNCH"], "--nproc=2", "--"]
        for layout, prefix in [(LAYOUTS[0], []), (LAYOUTS[1], []), (LAYOUTS[1], launcher)]:
            with self.subTest(layout, prefix=prefix):
                out = new_folder()
                pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
                process = self.start(f"{layout} --steps=100000000", out, prefix, **pipes)
                self.await_a_step(process, out)
                process.stdout.close()
                process.send_signal(signal.SIGINT)
                self.assertEqual(process.wait(60), 130)
                self.assert_saved_its_last_step(out)

    def test_hanging_up_saves_and_says_so_once(self):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        for layout in LAYOUTS:
            with self.subTest(layout):
                out = new_folder()
                process = self.start(f"{layout} --steps=100000000", out, stderr=subprocess.PIPE)
                self.await_a_step(process, out)
                process.send_signal(signal.SIGHUP)
                log = process.communicate(timeout=60)[1].decode()
                self.assertEqual((process.returncode, log.count("Stopping after")), (143, 1), log)
                self.assert_saved_its_last_step(out)

    def test_closed_streams(self):
        for layout in LAYOUTS:
            with self.subTest(layout):
                out = new_folder()
                closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
                self.assertEqual(self.start(f"{layout} --steps=3", out, closing).wait(60), 0)
                lines = (out / "metrics.jsonl").read_text().splitlines()
                self.assertEqual([json.loads(line)["step"] for line in lines], [1, 2, 3])

    def test_data_that_is_overwritten_ends_the_run(self):
        out = new_folder()
        process = self.start("--steps=100000000", out, stderr=subprocess.PIPE)
        self.await_a_step(process, out)
        with self.data.open("r+b") as file:
            file.write(b"other")
        self.assertIn(b"was changed while in use", process.communicate(timeout=60)[1])
        self.assertEqual(process.returncode, 1)

    def test_saving_by_time(self):
        for interval, saved in [("1ns", 3), ("1h", 1), ("inf", 1)]:
            run = train(f"{self.flags} {LAYOUTS[1]} --steps=3 --keep=9 --save_interval={interval}")
            self.assertEqual(len(run.metrics()), 3)
            self.assertEqual(len(list(run.out.glob("checkpoints/step-*"))), saved)


if __name__ == "__main__":
    unittest.main()
