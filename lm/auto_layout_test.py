"""--layout=auto: what it chooses, what it predicts, and how it follows a launcher."""

import json
import os
import re
import subprocess
import sys
import unittest

from lm.testing import models, programs, reference
from lm.testing.programs import new_folder, train
from tools import ports

MIB = 1 << 20


def options(run):
    run.metrics()
    return json.loads((run.out / "options.json").read_text())


def ranks(chosen):
    return chosen["pipeline"] * chosen["data_parallel"] * chosen["tensor_parallel"]


# A child's peak begins at its parent's, so a small process stands between this one and the trainer.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10)
"""


def peak_and_plan(flags, out):
    """The resident high-water mark of the largest rank, and the run's plan.json."""
    command = [sys.executable, "-c", PEAK, os.environ["TRAIN"], f"--out={out}", *flags.split()]
    peak = int(subprocess.check_output(command, env=programs.environment()))
    return peak, json.loads((out / "plan.json").read_text())


class AutoLayoutTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.flags = f"--init={models.make('llama')} --data={models.chats_file()} --nopack"
        cls.flags += " --batch=8 --steps=6 --lr=3e-3 --warmup=0 --lr_schedule=constant --sample=0"
        cls.expected = reference.lines(train(f"{cls.flags} --layout=manual"))

    def assert_keeps_its_least_cap(self, flags, out=None):
        refused = train(f"{flags} --memory_cap=10MiB", out)
        self.assertEqual(refused.code, 1)
        least = int(re.search(r"the least that does is (\d+)MiB", refused.stderr)[1])
        cap = least * MIB
        peak, plan = peak_and_plan(f"{flags} --memory_cap={cap}", refused.out)
        self.assertLess(peak, cap)
        return peak, plan

    def test_given_flags_stay_and_the_rest_is_chosen(self):
        for given in [
            {},
            {"tensor_parallel": 2, "recompute": "full"},
            {"data_parallel": 2, "shard": "parameters", "microbatch": 3},
            {"pipeline": 2, "schedule": "gpipe"},
        ]:
            with self.subTest(given):
                layout = " ".join(f"--{name}={value}" for name, value in given.items())
                run = train(f"{self.flags} --ranks=4 {layout}")
                reference.assert_follows(run, self.expected)
                chosen = options(run)
                self.assertEqual(chosen | given, chosen)
                self.assertEqual(ranks(chosen), 4)
                self.assertIn(f"Chose --pipeline={chosen['pipeline']} ", run.stderr)
                self.assertRegex(run.stderr, r"Predicted: \S+ s a step, and a peak of \S+ MiB")

    def test_a_resume_keeps_the_plan_unless_it_is_damaged(self):
        out = train(f"{self.flags} --ranks=2 --steps=2").out
        self.assertNotIn("Timing", train(f"{self.flags} --ranks=2 --steps=4", out).stderr)
        models.edit(out / "plan.json", chosen={"pipeline": 0})
        run = train(f"{self.flags} --ranks=2", out)
        self.assertIn("Timing", run.stderr)
        reference.assert_follows(run, self.expected)

    def test_the_peak_stays_under_the_least_cap_that_it_accepts(self):
        flags = f"--data={__file__} --layers=8 --width=512 --heads=4 --context=128"
        flags += " --batch=4 --steps=2 --save_every=1 --sample=0 --precision=fp32"
        alone, plan = peak_and_plan(flags, new_folder())
        self.assertTrue(plan["chosen"]["saves_in_background"])
        for layout in ["", "--data_parallel=2", "--tensor_parallel=2"]:
            with self.subTest(layout):
                peak, plan = self.assert_keeps_its_least_cap(f"{flags} --ranks=2 {layout}")
                self.assertLess(peak, 0.6 * alone)
                self.assertLess(plan["predicted_bytes"], 1.2 * peak)

    def test_the_prediction_covers_what_split_backward_defers(self):
        flags = (
            f"--data={__file__} --layers=8 --width=128 --context=128 --batch=128 --microbatch=32"
        )
        flags += " --steps=2 --sample=0 --precision=fp32 --pipeline=2 --schedule=zb_h1"
        flags += " --partition=uniform"
        peak, plan = peak_and_plan(f"{flags} --memory_cap=4GiB", new_folder())
        self.assertLess(peak, plan["predicted_bytes"])

    def test_the_cap_covers_building_timing_and_the_longest_row(self):
        """The table is most of this model, and a long record comes after short ones."""
        folder = models.make("llama", hidden_size=256, vocab_size=100_000, tie_word_embeddings=True)
        data = new_folder() / "texts.jsonl"
        data.write_text('{"text": "the cat"}\n' * 4 + json.dumps({"text": "the cat " * 99}))
        flags = f"--init={folder} --data={data} --nopack --noshuffle --batch=4 --steps=2"
        for more in ["--ranks=2 --precision=bf16", "--ranks=1 --precision=fp32"]:
            with self.subTest(more):
                self.assert_keeps_its_least_cap(f"{flags} --lora_rank=4 --sample=1 {more}")

    def test_the_cap_covers_resuming_and_exporting(self):
        folder = models.make("llama", hidden_size=256, vocab_size=100_000, tie_word_embeddings=True)
        flags = f"--init={folder} --data={models.chats_file()} --context=32 --batch=2 --sample=0"
        flags += " --ranks=2 --precision=fp32 --export_dtype=bf16"
        out = train(f"{flags} --steps=1").out
        self.assert_keeps_its_least_cap(f"{flags} --steps=2", out)
        halved = reference.load(out / "model").lm_head.weight.clone()
        train(f"{flags} --steps=2 --export_dtype=fp32", out).metrics()
        whole = reference.load(out / "model").lm_head.weight.detach()
        self.assertTrue(reference.to_bf16(whole).float().equal(halved))

    def test_flags_that_cannot_work(self):
        for layout, message in [
            ("--ranks=4 --pipeline=3", "nearest that works is --pipeline=4 --data_parallel=1"),
            ("--ranks=3 --data_parallel=2", "nearest that works is"),
            ("--layout=manual --ranks=3 --pipeline=2", "nearest that does is a pipeline of"),
            ("--layout=manual --ranks=3 --data_parallel=2", "is 2, but there are 3 ranks"),
            ("--layout=manual --memory_cap=1GiB", "--memory_cap needs --layout=auto"),
            ("--layout=best", "--layout must be one of auto, manual"),
            ("--memory_cap=lots", "--memory_cap must be a size"),
        ]:
            with self.subTest(layout):
                run = train(f"{self.flags} {layout}")
                self.assertNotEqual(run.code, 0)
                self.assertIn(message, run.stderr)
                self.assertFalse((run.out / "plan.json").exists())

    def test_torchrun_restarts_with_more_ranks_and_then_fewer(self):
        """Each start trains two steps, and then waits for an agent to come or to be lost."""
        out, marks = new_folder(), new_folder() / "marks"
        os.mkfifo(marks)
        worker = """
            marks=$1 out=$2
            shift 2
            done=$(cat "$out/metrics.jsonl" 2>/dev/null | wc -l)
            "$@" --out="$out" --steps=$((done + 2)) || exit
            if ((RANK == 0)); then echo "$WORLD_SIZE" >"$marks"; fi
            if ((done == 4)); then exit; fi
            until [[ -e $marks.lost ]]; do sleep 0.1; done
            exit 1
        """
        port = ports.reserve()
        agent = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1:2", "--max-restarts=3"]
        agent += ["--nproc-per-node=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
        agent += ["--rdzv-conf=last_call_timeout=1,keep_alive_interval=2,keep_alive_max_attempt=6"]
        agent += ["--local-addr=127.0.0.1"]
        agent += ["--no-python", "bash", "-c", worker, "worker", marks, out, os.environ["TRAIN"]]

        def start():
            environment = programs.environment() | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
            process = subprocess.Popen([*agent, *self.flags.split()], env=environment)
            self.addCleanup(process.terminate)
            return process

        def next_start():
            size = int(marks.read_text())
            self.assertEqual(ranks(json.loads((out / "options.json").read_text())), size)
            return size

        first = start()
        self.assertEqual(next_start(), 2)
        second = start()
        self.assertEqual(next_start(), 4)
        second.terminate()
        second.wait()
        marks.with_suffix(".lost").touch()
        self.assertEqual(next_start(), 2)
        self.assertEqual(first.wait(), 0)
        reference.assert_follows(programs.Run(0, "", out), self.expected)


if __name__ == "__main__":
    unittest.main()
