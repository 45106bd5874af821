"""A family that is added outside Baton follows `transformers` and PEFT."""

import unittest

from lm.testing import models, reference
from lm.testing.programs import train


class SmolLM3Test(unittest.TestCase):
    def test_follows_transformers_and_peft_on_a_pipeline(self):
        folder = models.make("smollm3", num_hidden_layers=4, pad_token_id=models.END)
        flags = f"--init={folder} {reference.flags()} --pipeline=2 --sample=4"
        model = reference.load(folder)
        run = train(flags)
        reference.assert_follows(run, reference.train(model))
        reference.assert_same_logits(reference.load(run.out / "model"), model)

        adapter = models.make_adapter(folder, target_modules="all-linear")
        expected = reference.train(reference.load(folder, adapter))
        reference.assert_follows(train(f"{flags} --adapter={adapter}"), expected)


if __name__ == "__main__":
    unittest.main()
