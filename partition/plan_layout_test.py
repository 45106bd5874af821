"""The plan tool on descriptions of a model and a cluster."""

import json
import os
import pathlib
import subprocess
import tempfile
import unittest

EXAMPLES = pathlib.Path("examples/layouts")
MODEL, CLUSTER = EXAMPLES / "llama3_8b.json", EXAMPLES / "h100_x8.json"


def run(flags="", model=MODEL, cluster=CLUSTER):
    command = [os.environ["PLAN"], f"--config={model}", f"--cluster={cluster}", "--json"]
    command += ["--batch=16", "--context=8192", *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class PlanLayoutTest(unittest.TestCase):
    def plan(self, *arguments, **options):
        result = run(*arguments, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout)

    def edited(self, source, **changes):
        folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / source.name).write_text(json.dumps(json.loads(source.read_text()) | changes))
        return folder / source.name

    def test_one_gpu_holds_sixteen_bytes_for_each_weight(self):
        gpu = self.edited(CLUSTER, gpus_per_machine=1, memory="1TiB")
        plan = self.plan("--context=1 --batch=1", cluster=gpu)
        # Llama 3 8B's published count, and the allowances of docs/layouts.md.
        expected = 1.1 * 16 * 8_030_261_248 + (2 << 30)
        self.assertAlmostEqual(plan["peak_bytes"] / expected, 1, delta=0.01)

    def test_a_lower_cap_costs_time(self):
        roomy, tight = self.plan(), self.plan("--memory_cap=35GiB")
        self.assertLess(tight["peak_bytes"], 35 << 30)
        self.assertLess(roomy["step_seconds"], tight["step_seconds"])
        self.assertEqual(set(roomy["recompute"]), {"none"})

    def test_its_flags_give_the_same_plan(self):
        files = {"model": EXAMPLES / "llama3_70b.json", "cluster": EXAMPLES / "h100_x64.json"}
        plan = self.plan("--batch=64", **files)
        self.assertEqual(plan["pipeline"] * plan["data_parallel"] * plan["tensor_parallel"], 64)
        flags = plan["flags"].split(" --memory_budget")[0].split(" --partition")[0]
        self.assertEqual(self.plan(f"--batch=64 {flags}", **files), plan)

    def test_bad_input_names_its_cause(self):
        for result, code, message in [
            (run("--memory_cap=10GiB"), 1, "the least that does is"),
            (run("--tensor_parallel=3"), 2, "the nearest that works is"),
            (run("--memory_cap=1TiB"), 2, "more than a GPU's 79.0 GiB"),
            (run(model=self.edited(MODEL, max_position_embeddings=9)), 2, "only 9 positions"),
            (run(model=self.edited(MODEL, num_key_value_heads=5)), 1, "must divide"),
            (run("--ranks=8"), 2, "--ranks does not apply to --config"),
            (run("--config="), 2, "does not apply without --config"),
            (run("--cluster="), 2, "--config needs --cluster"),
            (run(model=self.edited(MODEL, model_type="mixtral")), 1, "model_type is mixtral"),
            (run(model=self.edited(MODEL, hidden_size="4096")), 1, "hidden_size must be a number"),
            (run(cluster=self.edited(CLUSTER, flop=1)), 1, "unknown key 'flop'"),
            (run(cluster=self.edited(CLUSTER, memory=80)), 1, 'such as "80GiB"'),
            (run(cluster=__file__), 1, "not valid JSON"),
        ]:
            with self.subTest(message):
                self.assertEqual(result.returncode, code)
                self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
