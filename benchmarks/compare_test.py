"""Tests the comparison's arithmetic and its watch over processes, on scripted jobs."""

import json
import os
import pathlib
import sys
import tempfile
import unittest
from xml.etree import ElementTree

from benchmarks import contenders, measure, report
from benchmarks.contest import Contest
from benchmarks.workloads import WORKLOADS

# A launcher whose child is the rank: it holds 100 MiB, claims steps of 8, 1 and 2 seconds after
# the first, and then "saves" with 400 MiB more and never ends.
JOB = """
import json, os, pathlib, sys, time
out = pathlib.Path(sys.argv[1])
out.mkdir()
if os.fork():
    os.wait()
    sys.exit()
(out / "pid").write_text(str(os.getpid()))
held = b"x" * (100 << 20)
start = time.time()
for end in (0, 8, 9, 11):
    with open(out / "metrics.jsonl", "a") as metrics:
        print(json.dumps({"tokens": 100, "loss": end, "time": start + end}), file=metrics)
    if end < 11:
        time.sleep(0.5)
saved = b"y" * (400 << 20)
time.sleep(600)
"""


class MeasureTest(unittest.TestCase):
    def setUp(self):
        self.out = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory())) / "run"

    def measure(self, *scripts, timeout=60):
        commands = [
            measure.Command([sys.executable, "-c", s, self.out], os.environ) for s in scripts
        ]
        return measure.measure(commands, self.out / "metrics.jsonl", 4, timeout)

    def test_measures_a_child_rank_and_stops_it(self):
        result = self.measure(JOB)
        self.assertAlmostEqual(result.tokens_per_second, 50, places=2)
        self.assertEqual(result.last_loss, 11)
        self.assertTrue(100 < result.peak_mib < 150, result.peak_mib)
        self.assertEqual(measure._living_descendants([int((self.out / "pid").read_text())]), [])

    def test_a_failed_rank_ends_the_job_with_its_message(self):
        with self.assertRaisesRegex(measure.JobError, "no such device"):
            self.measure("import time; time.sleep(600)", "raise SystemExit('no such device')")

    def test_a_job_that_ends_early_or_stalls_is_an_error(self):
        with self.assertRaisesRegex(measure.JobError, "after 0 of 4 steps"):
            self.measure("pass")
        with self.assertRaisesRegex(measure.JobError, "no result in 0.1 s"):
            self.measure("import time; time.sleep(600)", timeout=0.1)


class WorkloadTest(unittest.TestCase):
    def test_flops_are_six_per_weight_and_causal_attention(self):
        weights = 6 * (768 * 2304 + 768 * 768 + 2 * 768 * 3072) + 50257 * 768
        attention = 6 * 3 * (2 * 2 * 128 * 768) // 2
        self.assertEqual(sum(WORKLOADS["distil"].layer_flops()), 6 * weights + attention)

    def test_a_llamas_flops_follow_from_its_published_count_of_weights(self):
        matrices = 134_515_008 - 61 * 576
        attention = 30 * 3 * (2 * 2 * 256 * 576) // 2
        self.assertEqual(sum(WORKLOADS["smol"].layer_flops()), 6 * matrices + attention)
        lora = 4 * matrices + 6 * 2_442_240 + attention
        self.assertEqual(sum(WORKLOADS["smol_lora"].layer_flops()), lora)

    def test_partitions(self):
        small, distil = WORKLOADS["small"], WORKLOADS["distil"]
        self.assertEqual(distil.even_partition(), (4, 4))
        self.assertEqual(distil.balanced_partition("1f1b"), (7, 1))
        self.assertEqual(distil.balanced_partition("zb_v"), (1, 3, 3, 1))
        self.assertEqual(small.balanced_partition("interleaved"), (3, 2, 2, 3))

    def test_says_where_python_cannot_follow_the_plan(self):
        for schedule, partition, used, note in [
            ("zb_v", [2, 2, 3, 1], ("zb_v", (2, 2, 3, 1)), "the plan that Baton chose"),
            ("zb_h1", [6, 2], ("1f1b", (6, 2)), "PyTorch has no zb_h1"),
            ("1f1b", [12, 2], ("1f1b", (7, 1)), "finer"),
        ]:
            plan = {"schedule": schedule, "partition": partition}
            peer, words = contenders.on_same_split(plan, WORKLOADS["distil"])
            self.assertEqual((peer.schedule, peer.partition), used)
            self.assertIn(note, words)


class ContestTest(unittest.TestCase):
    def contest(self, speeds):
        """Baton's pipeline against the best of the others; a speed of None is a failure."""
        names = {contender: name for name, contender in contenders.CONTENDERS.items()}
        self.order = []

        def run(contender, workload):
            self.order.append(names.get(contender, "same split"))
            speed = speeds[names[contender]].pop(0) if contender in names else 1
            if speed is None:
                raise measure.JobError("broken")
            if isinstance(contender, contenders.Baton):
                return measure.Measurement(speed, 100, 1, 0), {
                    "schedule": "1f1b",
                    "partition": [6, 4],
                }
            return measure.Measurement(speed, 400 if contender.tuned else 200, 1, 0), None

        contest = Contest("a<b", WORKLOADS["small"], run)
        comparison = contenders.Comparison("best", ("baton_pipeline",), tuple(speeds)[1:])
        contest.compare_speed([comparison], runs=3)
        return contest

    def test_alternates_and_repeats_only_the_winner(self):
        ours, slow, fast = "baton_pipeline", "python_ddp", "python_ddp_tuned"
        contest = self.contest({ours: [30, 90, 20], slow: [5], fast: [10, 11, 6]})
        self.assertEqual(self.order, [ours, slow, fast, ours, fast, ours, fast])
        self.assertEqual((contest.ratios[0].value, contest.ratios[0].python), (3, fast))

    def test_a_lucky_first_run_does_not_hide_the_faster_peer(self):
        contest = self.contest(
            {"baton_pipeline": [18] * 3, "python_ddp": [10, 2, 2], "python_ddp_tuned": [9] * 3}
        )
        self.assertEqual(contest.ratios[0].value, 2)
        self.assertEqual(len(contest.entries["python_ddp_tuned"].runs), 3)

    def test_reports_failures_and_memory(self):
        contest = self.contest(
            {"baton_pipeline": [18] * 3, "python_ddp": [None], "python_ddp_tuned": [9] * 3}
        )
        contest.compare_memory_on_same_split()
        self.assertEqual([ratio.value for ratio in contest.ratios], [2, 0.25, 0.5])
        flops = 36 * sum(contest.workload.layer_flops())
        results = {"device": "cpu", "precision": "fp32", "cores": 2, "matmul_flops": {"MKL": flops}}
        results["workloads"] = {contest.name: report.summarize(contest, flops)}
        results = json.loads(json.dumps(results))
        table = report.table(results)
        self.assertRegex(table, r"baton_pipeline +18.0 +100 +1.0 +50% +3 +1f1b \[6, 4\]")
        self.assertRegex(table, r"2.00x .* without python_ddp, which failed")
        chart = ElementTree.fromstring(report.svg(results))
        self.assertIn("a<b: tokens per second", chart.itertext())
        widths = [bar.get("width") for bar in chart.findall("{*}rect")]
        self.assertEqual(widths[1:4], ["420.0", "210.0", "105.0"])


if __name__ == "__main__":
    unittest.main()
