"""Updates that are smaller than bf16's precision count in training, loading and exporting."""

import shutil
import unittest

import safetensors.torch
import torch

from lm.testing import models, reference
from lm.testing.programs import new_folder, result, train


def copy_with(folder, change):
    copy = shutil.copytree(folder, new_folder() / "copy")
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    changed = {key: change(value) if value.dim() == 2 else value for key, value in weights.items()}
    safetensors.torch.save_file(changed, copy / "model.safetensors", {"format": "pt"})
    return copy


def losses(run):
    return [line["loss"] for line in run.metrics()]


def evaluate(folder, precision):
    flags = f"--model={folder} --data={models.chats_file()} --precision={precision}"
    return result("EVALUATE", flags)["loss"]


class RoundingTest(unittest.TestCase):
    def test_a_short_fine_tune_gains_as_much_in_bf16(self):
        wide = models.make("llama", torch.bfloat16, hidden_size=256, intermediate_size=512)
        base = copy_with(wide, lambda weight: weight / 8)
        flags = f"--init={base} --data={models.chats_file()} --batch={len(models.CHATS)} --nopack"
        flags += " --steps=3 --lr=5e-6 --warmup=0 --lr_schedule=constant"
        flags += " --valid_fraction=0 --sample=0"
        exact = train(f"{flags} --precision=fp32")
        for layout in ["--tensor_parallel=2", "--data_parallel=2 --shard=parameters", "--ranks=1"]:
            mixed = train(f"{flags} --precision=bf16 --export_dtype=bf16 {layout}")
            gains = [losses(run)[0] - losses(run)[-1] for run in [exact, mixed]]
            self.assertAlmostEqual(gains[1] / gains[0], 1, delta=0.1, msg=layout)

        before, trained = evaluate(base, "fp32"), exact.out / "model"
        gain = before - evaluate(trained, "fp32")
        for loss in [evaluate(trained, "bf16"), evaluate(mixed.out / "model", "fp32")]:
            self.assertAlmostEqual((before - loss) / gain, 1, delta=0.1)
        nearest = copy_with(trained, torch.Tensor.bfloat16)
        self.assertLess((before - evaluate(nearest, "fp32")) / gain, 0.5)

    def test_frozen_weights_are_rounded_as_they_are_loaded(self):
        for family, dtype, layout in [
            ("llama", torch.float32, "--tensor_parallel=2"),
            ("llama", torch.float16, "--data_parallel=2 --shard=parameters"),
            ("gpt2", torch.float32, "--tensor_parallel=2"),
        ]:
            with self.subTest(f"{family} {dtype}"):
                folder = models.make(family, dtype)
                both = [folder, copy_with(folder, reference.to_bf16)]
                self.assertEqual(*(evaluate(each, "bf16") for each in both))
                flags = f"{reference.flags()} --precision=bf16 --lora_rank=2 {layout}"
                self.assertEqual(*(losses(train(f"{flags} --init={each}")) for each in both))


if __name__ == "__main__":
    unittest.main()
