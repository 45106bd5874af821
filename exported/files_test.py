"""What is wrong with a program or its data is named, and no file can crash the reader."""

import copy
import json
import os
import random
import subprocess
import unittest
import zipfile

import torch
from safetensors.torch import save_file
from torch import nn

from exported.testing.harness import SAMPLES, Case, export


@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


class Doubling(nn.Module):
    def forward(self, x):
        return twice(x)


class Net(nn.Module):
    def __init__(self, middle=nn.Tanh):
        super().__init__()
        self.embed = nn.Embedding(9, 4)
        self.body = nn.Sequential(
            nn.Linear(4, 4), middle(), nn.BatchNorm1d(4), middle(), nn.Dropout()
        )
        self.head = nn.Linear(4, 9)
        self.head.weight = self.embed.weight

    def forward(self, ids, labels):
        hidden = self.body(self.embed(ids).mean(1))
        with torch.no_grad():
            shift = hidden.view(ids.shape[0] * 2, -1).mean()
        return nn.functional.cross_entropy(self.head(hidden - shift), labels)


def records_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, records):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in records.items():
            archive.writestr(name, contents)


def places(tree):
    """Every (container, key) below `tree`."""
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else []
    return [place for key in keys for place in [(tree, key), *places(tree[key])]]


def mutate(tree, generator):
    everywhere = places(tree)
    for _ in range(generator.choice([1, 1, 2, 5])):
        (parent, key), (other, other_key) = (
            generator.choice(everywhere),
            generator.choice(everywhere),
        )
        alike = [p[k] for p, k in everywhere if k == key]
        odd = [None, -1, 0, 2**62, -(2**63), 0.5, "", ".", "a..b", [], {}, True]
        value = generator.choice(
            [other[other_key], generator.choice(odd), *generator.choices(alike, k=4)]
        )
        parent[key] = copy.deepcopy(value)
    if generator.random() < 0.2:
        parent, key = generator.choice(places(tree))
        del parent[key]
    return tree


class FilesTest(unittest.TestCase):
    GRAPH = "model/models/model.json"

    def setUp(self):
        torch.manual_seed(0)
        self.data = {"ids": torch.randint(9, (SAMPLES, 5)), "labels": torch.randint(9, (SAMPLES,))}
        self.case = Case(Net(), self.data)
        self.records = records_of(self.case.program)

    def assert_refused(self, *messages, flags="", code=1):
        run = self.case.train(flags)
        self.assertEqual(run.code, code, run.stderr)
        for message in messages:
            self.assertIn(message, run.stderr)
        self.assertEqual(list(run.out.iterdir()), [])

    def edit_graph(self, edit):
        program = json.loads(self.records[self.GRAPH])
        edit(program, program["graph_module"]["graph"]["nodes"])
        write_zip(self.case.program, self.records | {self.GRAPH: json.dumps(program)})

    def test_lists_every_operator_that_cannot_run_with_its_modules(self):
        self.case = Case(Net(Doubling), self.data)
        self.records = records_of(self.case.program)
        self.edit_graph(
            lambda _, nodes: nodes[-1].update(target="torch.ops.aten.from_the_future.default")
        )
        self.assert_refused(
            "mine.twice.default (it is not one of ATen's), in body.1, body.3",
            "from_the_future.default (this LibTorch lacks it), in the top module",
        )

    def test_runs_nothing_but_tensor_operators(self):
        for target in [
            "torch.ops.aten.from_file.default",
            "torch.ops.aten._print.default",
            "torch.ops.aten._backward.default",
            "os.system",
            "torch.load",
            "torch.ops.c10d.barrier.default",
        ]:
            self.edit_graph(lambda _, nodes, target=target: nodes[-1].update(target=target))
            self.assert_refused("cannot be run", target.removeprefix("torch.ops."))

    def test_limits(self):
        def nest(_, nodes):
            holder = next(node for node in nodes if "set_grad" in node["target"])
            for _ in range(17):
                outer = copy.deepcopy(holder)
                outer["inputs"] = [it for it in outer["inputs"] if "as_graph" in it["arg"]]
                holder["inputs"][1]["arg"]["as_graph"]["graph"]["nodes"] = [outer]

        self.edit_graph(nest)
        self.assert_refused("nest deeper than the limit of 16")
        self.edit_graph(lambda _, nodes: nodes.extend([{}] * 200_000))
        self.assert_refused("limit of 200000 nodes")

    def test_other_kinds_of_file(self):
        self.edit_graph(lambda program, _: program["schema_version"].update(major=9))
        self.assert_refused("schema version 9", "Export it again")
        compiled = {"model/archive_format": "pt2", "model/data/aotinductor/model/a.so": ""}
        write_zip(self.case.program, compiled)
        self.assert_refused("AOTInductor", "torch.export.save")
        torch.save(Net().state_dict(), self.case.program)
        self.assert_refused("not an exported program", "torch.export.save")

    def test_a_fixed_batch(self):
        torch.export.save(torch.export.export(Net(), (), self.data), self.case.program)
        self.assert_refused(f"'ids' has a fixed batch size of {SAMPLES}", "dynamic_shapes=")

    def test_a_parameter_that_the_forward_pass_changes(self):
        model = Net()
        model.embed.max_norm = 1
        torch.export.save(export(model, self.data), self.case.program)
        self.assert_refused("changes the parameter")

    def test_parameters_that_cannot_be_trained(self):
        torch.export.save(export(Net().requires_grad_(False), self.data), self.case.program)
        self.assert_refused("no parameter to train", "requires_grad")
        model = Net()
        model.phase = torch.nn.Parameter(torch.ones(2, dtype=torch.complex64))
        torch.export.save(export(model, self.data), self.case.program)
        self.assert_refused("'phase' is complex", "view_as_real")

    def test_bad_data(self):
        ids, labels = self.data.values()
        for tensors, message in [
            ({"input_ids": ids, "labels": labels}, "no tensor 'ids', only [input_ids, labels]"),
            ({"ids": ids[:, :4].clone(), "labels": labels}, "takes int64[samples, 5]"),
            ({"ids": ids.float(), "labels": labels}, "'ids' is float32"),
            ({"ids": ids, "labels": labels[1:].clone()}, "but 'labels' has 28"),
            ({"ids": ids[:0], "labels": labels[:0]}, "no samples"),
        ]:
            save_file(tensors, self.case.folder / "train")
            self.assert_refused(message)
        self.assert_refused("go together", flags="--loss=mse", code=2)
        self.assert_refused("not a prediction", flags="--loss=mse --target=labels")

    def test_data_as_people_save_it(self):
        wanted = self.case.train().column("loss")
        other = {name.title(): it[:24].to(torch.int32) for name, it in self.data.items()}
        torch.save(other | {"texts": ["a"], "extra": torch.ones(3)}, self.case.folder / "train")
        self.assertEqual(self.case.train().column("loss"), wanted)

    def test_spares_a_model_of_the_users_and_refuses_other_data_on_a_resume(self):
        (self.case.folder / "model.pt").write_text("mine")
        self.assertIn("would replace", self.case.train(out=self.case.folder).stderr)
        out = self.case.train().out
        self.assertIn("already finished", self.case.train(out=out).stderr)
        save_file({name: it.flip(0) for name, it in self.data.items()}, self.case.folder / "train")
        self.assertIn("data was 24 samples", self.case.train(out=out).stderr)

    def test_ckpt_reads_the_weights(self):
        converted = self.case.folder / "converted.pt"
        subprocess.run([os.environ["CKPT"], "convert", self.case.program, converted], check=True)
        weights = torch.load(converted)
        torch.testing.assert_close(weights, dict(self.case.model.state_dict()), rtol=0, atol=0)
        self.assertTrue(weights["head.weight"].is_set_to(weights["embed.weight"]))

    def test_mutated_programs_open_or_fail_cleanly(self):
        generator = random.Random(int(os.environ.get("FUZZ_SEED", "0")))
        names = [self.GRAPH] * 4 + ["model/data/weights/model_weights_config.json"]
        paths = [self.case.folder / f"{i}.pt2" for i in range(500)]
        opened = 0
        for _ in range(int(os.environ.get("FUZZ_ROUNDS", "1"))):
            for path in paths:
                name = generator.choice(names)
                mutated = mutate(json.loads(self.records[name]), generator)
                write_zip(path, self.records | {name: json.dumps(mutated)})
            done = subprocess.run([os.environ["OPEN"], *paths], capture_output=True, check=False)
            lines = done.stdout.splitlines()
            self.assertEqual(done.returncode, 0, f"{len(lines)}.pt2: {done.stderr.decode()}")
            opened = lines.count(b"opened")
            self.assertTrue(50 < opened < 450, opened)


if __name__ == "__main__":
    unittest.main()
