"""The plan tool as its users run it, and PyTorch's own schedules through it."""

import csv
import json
import os
import pathlib
import subprocess
import tempfile
import types
import unittest
import xml.etree.ElementTree

from torch.distributed.pipelining import schedules


def run(flags):
    return subprocess.run(
        [os.environ["PLAN"], *flags.split()], capture_output=True, text=True, check=False
    )


def stage(index, stages, ranks):
    """What a schedule reads of a stage to lay itself out, without a process group."""
    return types.SimpleNamespace(
        stage_index=index,
        num_stages=stages,
        group_size=ranks,
        group_rank=0,
        is_last=False,
        submod=None,
    )


def rows(path):
    with path.open(newline="") as file:
        return [[cell for cell in row if cell] for row in csv.reader(file)]


class PlanTest(unittest.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))

    def plan(self, flags):
        result = run(flags + " --json")
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout)

    def test_partitions(self):
        self.assertEqual(
            self.plan("--costs=1,4,2,2 --ranks=3"),
            {"parts": [[[0, 1]], [[1, 2]], [[2, 4]]], "bottleneck": 4},
        )
        self.assertEqual(
            self.plan("--costs=.1,.2,1,1,1 --ranks=2 --chunks=2 --method=uniform"),
            {"parts": [[[0, 1], [2, 3]], [[1, 2], [3, 5]]], "bottleneck": 2},
        )
        self.assertEqual(self.plan(f"--costs={2**60},1 --ranks=1")["bottleneck"], 2**60 + 1)

    def test_simulates(self):
        counts = "--ranks=4 --microbatches=8"
        self.assertEqual(
            self.plan(f"--schedule=1f1b {counts} --times=1,1,1,0"),
            {"makespan": 33, "span": 33, "bubble": 0.2727, "peak_microbatches": [4, 3, 2, 1]},
        )
        self.assertEqual(self.plan(f"--schedule=interleaved --chunks=2 {counts}")["makespan"], 28.5)
        self.assertEqual(self.plan(f"--schedule=zb_v {counts}")["peak_microbatches"], [4] * 4)
        self.assertEqual(self.plan(f"--schedule=forward {counts}")["makespan"], 11)
        self.assertEqual(self.plan(f"--schedule=search --objective=span {counts}")["span"], 24)

    def test_draws(self):
        svg, trace = self.folder / "a.svg", self.folder / "a.json"
        result = run(f"--schedule=1f1b --ranks=2 --microbatches=2 --svg={svg} --trace={trace}")
        self.assertIn("rank 1 |....F0", result.stdout)
        titles = xml.etree.ElementTree.parse(svg).findall(".//{*}title")
        self.assertIn("1B0: 2 to 4", [title.text for title in titles])
        events = {
            e["name"]: e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"
        }
        self.assertEqual(len(events), 8)
        self.assertEqual((events["1B0"]["ts"], events["1B0"]["dur"]), (2e6, 2e6))

    def test_plans_64_ranks_from_a_profile(self):
        path = self.folder / "profile.json"
        block = {"repeat": 128, "forward": 1, "input": 1, "weight": 1, "activation_bytes": 2**20}
        path.write_text(json.dumps({"layers": [block]}))
        flags = f"--profile={path} --ranks=64 --microbatches=128"
        plan = self.plan(flags + " --memory_cap=128MiB")
        self.assertEqual((plan["schedule"], plan["peak_bytes"]), ("zb_v", 2**27))
        self.assertIn(False, [other["fits"] for other in plan["alternatives"]])
        result = run(flags + " --memory_cap=1MiB")
        self.assertEqual(result.returncode, 1)
        self.assertIn("least that would do is 64", result.stderr)

    def test_names_the_keys_that_it_ignores(self):
        path = self.folder / "profile.json"
        layer = {"name": "h", "repeat": 2, "forward": 1, "backward": 2}
        path.write_text(json.dumps({"layers": [layer], "ties": [{"layers": [0], "size": 1}]}))
        result = run(f"--profile={path} --ranks=2 --microbatches=2")
        self.assertEqual(result.returncode, 0)
        self.assertIn("unknown keys: backward, size\n", result.stderr)

    def test_bad_input(self):
        schedule = "--schedule=1f1b --ranks=2 --microbatches=2"
        for flags, status, message in [
            ("", 2, "--help"),
            ("--costs=1,2", 2, "--ranks"),
            ("--costs=1,2 --ranks=3", 2, "fewer layers"),
            ("--costs=1,-2 --ranks=1 --method=uniform", 2, "'-2'"),
            ("--costs=1,nan --ranks=1", 2, "'nan'"),
            (f"--costs={2**63 - 1},1 --ranks=1", 2, "overflows int64"),
            (f"--costs={2**64} --ranks=1", 2, "overflows int64"),
            ("--costs=1 --ranks=1 --method=best", 2, "--method"),
            ("--schedule=best --ranks=1 --microbatches=1", 2, "unknown schedule"),
            (f"{schedule} --chunks=2", 2, "one chunk"),
            (f"{schedule} --times=1,1", 2, "--times"),
            (f"{schedule} --memory_cap=1GiB", 2, "--memory_cap does not apply"),
            (f"{schedule} --svg={self.folder}", 1, str(self.folder)),
            (f"--csv={self.folder}/none.csv", 1, "none.csv"),
        ]:
            with self.subTest(flags):
                result = run(flags)
                self.assertEqual(result.returncode, status)
                self.assertIn(message, result.stderr)

    def export(self, kind, ranks, microbatches, chunks):
        path = self.folder / "torch.csv"
        if issubclass(kind, schedules.PipelineScheduleSingle):
            order = kind(stage(0, ranks, ranks), microbatches)._get_pipeline_order()
            # PyTorch 2.14's listing of 1F1B, unlike what it runs, counts the last rank's
            # forward passes from 1, which the validator rightly refuses.
            last = order[ranks - 1]
            forwards = [
                i
                for i, action in enumerate(last)
                if action and action.computation_type == schedules.F
            ]
            for microbatch, i in enumerate(forwards):
                last[i] = last[i]._replace(microbatch_index=microbatch)
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(order[rank] for rank in range(ranks))
            return path
        indices = list(range(0, ranks * chunks, ranks))
        if kind in (schedules.ScheduleZBVZeroBubble, schedules.ScheduleDualPipeV):
            indices = [0, 2 * ranks - 1]
        stages = [stage(index, ranks * chunks, ranks) for index in indices]
        kind(stages, microbatches)._dump_csv(str(path), format="compute_only")
        return path

    def test_pytorch_schedules_validate_and_simulate(self):
        # With the name of the schedule here that takes as long, if there is one.
        for kind, chunks, name in [
            (schedules.ScheduleGPipe, 1, "gpipe"),
            (schedules.Schedule1F1B, 1, "1f1b"),
            (schedules.ScheduleLoopedBFS, 2, "gpipe"),
            (schedules.ScheduleInterleaved1F1B, 3, "interleaved"),
            (schedules.ScheduleInterleavedZeroBubble, 2, None),
            (schedules.ScheduleZBVZeroBubble, 2, "zb_v"),
            (schedules.ScheduleDualPipeV, 2, None),
        ]:
            for ranks, microbatches in [(2, 4), (3, 9), (4, 8)]:
                with self.subTest(kind=kind.__name__, ranks=ranks):
                    theirs = self.plan(f"--csv={self.export(kind, ranks, microbatches, chunks)}")
                    self.assertGreater(theirs["makespan"], 3 * microbatches)
                    self.assertLessEqual(theirs["makespan"], 3 * (microbatches + ranks - 1) + 1e-9)
                    if name:
                        counts = f"--ranks={ranks} --microbatches={microbatches} --chunks={chunks}"
                        self.assertEqual(self.plan(f"--schedule={name} {counts}"), theirs)

    def test_output_to_a_full_disk_fails(self):
        with open("/dev/full", "w") as full:
            command = [os.environ["PLAN"], "--costs=1,2", "--ranks=2"]
            done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
        self.assertEqual(done.returncode, 1)
        self.assertIn(b"cannot write", done.stderr)

    def test_a_path_cannot_steer_the_terminal(self):
        for flag in ["--csv", "--costs=1 --ranks=1 --microbatches=1 --svg"]:
            message = run(f"{flag}={self.folder}/é\x1b[2J/a").stderr
            self.assertIn(r"é\x1b[2J", message)
            self.assertNotIn("\x1b", message)

    def test_pytorch_reads_our_csv_and_has_the_same_zb_v(self):
        path = self.folder / "ours.csv"
        for ranks, microbatches in [(2, 1), (4, 3), (3, 7), (4, 12)]:
            self.plan(
                f"--schedule=zb_v --ranks={ranks} --microbatches={microbatches} --write_csv={path}"
            )
            self.assertEqual(
                rows(path),
                rows(self.export(schedules.ScheduleZBVZeroBubble, ranks, microbatches, 2)),
            )
            stages = [stage(index, 2 * ranks, ranks) for index in (0, 2 * ranks - 1)]
            loaded = schedules._PipelineScheduleRuntime(stages, microbatches)
            loaded._load_csv(str(path), format="compute_only")
            self.assertEqual([str(action) for action in loaded.pipeline_order[1]], rows(path)[1])


if __name__ == "__main__":
    unittest.main()
