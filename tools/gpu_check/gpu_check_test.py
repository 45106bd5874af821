"""The GPU bundle's runner, with stand-ins for a GPU, and with the real programs on the CPU."""

import contextlib
import io
import json
import math
import os
import pathlib
import signal
import sys
import tempfile
import threading
import unittest
from unittest import mock

from benchmarks import gpu_memory, measure
from tools.gpu_check import device_tests, machine, main, speed, transfers
from tools.gpu_check.part import CheckError, Part

GPU = {"name": "A GPU", "uuid": "GPU-1"}

# Answers as a GoogleTest program does. Its one suite is named after the program.
GTEST = """
name=${0##*/}
case $1 in --gtest_list_tests) printf '%s.\\n  Case\\n' "$name"; exit ;; esac
case $name in
  Passes) [ "$BATON_TEST_DEVICE" = cuda ] && echo "[       OK ] Passes.Case (1 ms)" ;;
  Skips) echo "[  SKIPPED ] Skips.Case (0 ms)" ;;
  Stops)
    echo $$ >"$BATON_BUNDLE/pid"
    sleep 0.2
    # Any thread may be given a signal. A worker's does not wake the main thread.
    kill -TERM "$(ls /proc/$PPID/task | grep -v -x $PPID | tail -n 1)"
    sleep 60
    touch "$BATON_BUNDLE/finished" ;;
  Fails) echo "[  FAILED  ] Fails.Case (1 ms)"; exit 1 ;;
esac
"""


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class BundleTest(unittest.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, BATON_BUNDLE=str(self.folder)))
        (self.folder / "build.json").write_text('{"torch": "2.11.0+cu130"}')

    def run_main(self, *arguments, gpus=(GPU,), torch="2.11.0+cu130"):
        found = json.dumps({"torch": torch, "torch_folder": str(self.folder), "gpus": gpus})
        printed = io.StringIO()
        with (
            mock.patch.object(machine, "_probe", return_value=found),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
        ):
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                self.addCleanup(signal.signal, number, signal.getsignal(number))
            code = main.main([f"--out={self.folder}/out", *arguments])
        return code, printed.getvalue()

    def results(self, part):
        lines = (self.folder / f"out/{part}.jsonl").read_text().splitlines()
        return {record["check"]: record for record in map(json.loads, lines)}

    def test_without_a_gpu_it_fails_and_says_why(self):
        code, printed = self.run_main(gpus=[])
        self.assertEqual(code, 1)
        self.assertIn("finds no GPU", printed)

    def test_another_torch_is_refused(self):
        code, printed = self.run_main(torch="2.12.0")
        self.assertEqual(code, 1)
        self.assertRegex(printed, r"against torch 2\.11\.0\+cu130, but .* has 2\.12\.0")

    def test_the_probe_reads_the_real_torch(self):
        with self.assertRaisesRegex(machine.UnfitError, r"has \d+\.\d+"):
            (self.folder / "build.json").write_text('{"torch": "none"}')
            machine.examine(self.folder, "cpu")

    def test_tests_pass_only_by_running(self):
        write_script(self.folder / "tests/Passes", GTEST)
        self.assertEqual(self.run_main("tests")[0], 0)
        for name in ("Skips", "Fails", "Silent"):
            write_script(self.folder / "tests" / name, GTEST)
        self.assertEqual(self.run_main("tests")[0], 1)
        failed = {name for name, record in self.results("tests").items() if not record["passed"]}
        self.assertEqual(
            failed,
            {"Skips in all", "Fails Fails", "Fails in all", "Silent Silent", "Silent in all"},
        )

    def test_a_filter_chooses_batches_and_must_match_one(self):
        for name in ("Passes", "Fails"):
            write_script(self.folder / "tests" / name, GTEST)
        self.assertEqual(self.run_main("tests", "--filter=^Pass")[0], 0)
        self.assertEqual(self.run_main("tests", "--filter=Other")[0], 1)

    def test_a_signal_leaves_no_test_running(self):
        write_script(self.folder / "tests/Stops", GTEST)
        with self.assertRaisesRegex(SystemExit, "143"):
            self.run_main("tests")
        # As the interpreter does when it exits.
        for worker in set(threading.enumerate()) - {threading.current_thread()}:
            worker.join()
        self.assertFalse((self.folder / "finished").exists())
        with self.assertRaises(ProcessLookupError):
            os.kill(int((self.folder / "pid").read_text()), 0)

    def test_the_benchmarks_preparations_have_the_parts_limit(self):
        write_script(self.folder / "python", "exec sleep 600")
        with mock.patch.object(sys, "executable", str(self.folder / "python")):
            self.assertEqual(self.run_main("full", "--device=cpu", "--minutes=0.01")[0], 1)
        self.assertRegex(self.results("full")["settings"]["error"], "timed out|time ran out")

    def test_a_part_ends_at_its_limit_and_keeps_its_results(self):
        with contextlib.redirect_stdout(io.StringIO()):
            part = Part("some", self.folder / "out", seconds=600)
            part.check("first", lambda: {"figure": 1})
            hang = [measure.Command(["sleep", "600"], os.environ)]
            part.check("hangs", lambda: part.run("hangs", hang, most_seconds=0.01))
            with mock.patch.object(part, "seconds_left", return_value=0):
                part.check("late", dict)
        results = self.results("some")
        self.assertEqual(results["first"]["figure"], 1)
        self.assertIn("not finished", results["hangs"]["error"])
        self.assertIn("time ran out", results["late"]["error"])

    def test_transfers_with_the_real_programs_on_the_cpu(self):
        (self.folder / "bin").mkdir()
        for name in ("collectives", "launch", "train"):
            (self.folder / "bin" / name).symlink_to(os.environ[name.upper()])
        code, printed = self.run_main("--device=cpu", "transfers")
        self.assertEqual(code, 0, printed)
        self.assertEqual(self.results("transfers")["zb_v"]["steps"], 4)

    def test_two_ranks_on_one_gpu_are_two_hosts(self):
        one = machine.Machine(self.folder, self.folder, (machine.Gpu(**GPU),), cores=2)
        commands = transfers.two_ranks(one, ["train"], {})
        self.assertEqual(len({command.environment["NCCL_HOSTID"] for command in commands}), 2)

    def test_device_memory_is_read_during_the_steps_and_less_the_idle_use(self):
        used, metrics = self.folder / "used", self.folder / "run/metrics.jsonl"
        metrics.parent.mkdir()
        used.write_text("100\n")
        write_script(self.folder / "bin/nvidia-smi", f"cat {used}; echo >>{used}.reads")
        os.environ["PATH"] = f"{self.folder}/bin:{os.environ['PATH']}"
        gauge = gpu_memory.Gauge("GPU-1")
        # The job ends its second step once the gauge has been read twice more.
        job = f"""if True:
            import os, time
            log = open("{metrics}", "w", buffering=1)
            with open("{used}", "w") as file: file.write("700")
            print('{{"tokens": 1, "time": 1, "loss": 1}}', file=log)
            while os.path.getsize("{used}.reads") < 3: time.sleep(0.01)
            print('{{"tokens": 1, "time": 2, "loss": 1}}', file=log)
            time.sleep(600)"""
        command = measure.Command([sys.executable, "-c", job], os.environ)
        self.assertEqual(measure.measure([command], metrics, 2, 120, gauge).device_mib, 600)
        used.write_text("[N/A]")
        self.assertRaisesRegex(measure.JobError, "N/A", gauge)


class VerdictTest(unittest.TestCase):
    def test_every_listed_case_is_in_one_batch(self):
        listing = "Running main() from gtest_main.cc\nPlain.\n  A\nSome/Many.  # TypeParam = int\n"
        listing += "".join(f"  B/{i}  # GetParam() = {i}\n" for i in range(9))
        many = [f"Some/Many.B/{i}" for i in range(9)]
        self.assertEqual(
            device_tests.batches(listing),
            {"Plain": ["Plain.A"], "Some/Many": many[:8], "Some/Many.2": many[8:]},
        )

    def test_curves_must_match_in_length_loss_and_norm(self):
        expected = [(5.0, 2.0), (4.0, 1.0)]
        self.assertEqual(transfers.compare(expected, expected)["steps"], 2)
        for last in ([], [(4.1, 1.0)], [(4.0, 1.1)], [(math.nan, 1.0)]):
            self.assertRaises(CheckError, transfers.compare, expected[:1] + last, expected)
        self.assertRaises(CheckError, transfers.compare, [], [])

    def test_nccl_must_join_two_ranks_and_be_shut_down(self):
        joined = "NCCL INFO ncclCommInitRankConfig comm 0x1 rank 0 nranks 2 - Init COMPLETE\n"
        transfers.require_nccl(joined)
        aborted = joined + "WARNING: destroy_process_group() was not called before program exit"
        for output in ("", joined.replace("nranks 2", "nranks 1"), aborted):
            self.assertRaises(CheckError, transfers.require_nccl, output)

    def test_figures_are_relative_to_the_peak_and_to_eager(self):
        measured = measure.Measurement(1000.0, None, 1.0, 9.0, device_mib=30.0)
        eager = {"tokens_per_second": 800.0, "device_mib": 60.0}
        figures = speed.summarize(measured, 10**9, 4e12, eager)
        self.assertEqual(
            [figures[key] for key in ("share_of_peak", "speed_to_eager", "memory_to_eager")],
            [0.25, 1.25, 0.5],
        )
        diverged = measure.Measurement(1000.0, None, 1.0, math.nan)
        self.assertRaises(CheckError, speed.summarize, diverged, 1, None, None)


if __name__ == "__main__":
    unittest.main()
