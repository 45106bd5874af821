"""The plain LoRA trains the same weights as PEFT's, with the same gradients."""

import pathlib
import tempfile
import unittest
from unittest import mock

import torch

from benchmarks.peers import llama

SHAPE = {
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 24,
    "vocab_size": 50,
}


def gradients(model):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    torch.manual_seed(0)
    for parameter in trained:
        torch.nn.init.normal_(parameter, std=0.1)
    tokens = torch.randint(50, (2, 9))
    return torch.autograd.grad(model(tokens[:, :-1], tokens[:, 1:].contiguous()), trained)


class LoraTest(unittest.TestCase):
    def test_gradients_match_pefts(self):
        folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        llama.write_random(folder, SHAPE)
        for bf16 in (False, True):
            with self.subTest(bf16=bf16):
                with_peft = llama.Llama(folder, lora_rank=4, bf16=bf16)
                with mock.patch("importlib.util.find_spec", return_value=None):
                    plain = llama.Llama(folder, lora_rank=4, bf16=bf16)
                self.assertIsNot(type(plain.model), type(with_peft.model))
                expected = gradients(with_peft)
                tolerance = 2e-3 if bf16 else 1e-6
                torch.testing.assert_close(gradients(plain), expected, rtol=0, atol=tolerance)


if __name__ == "__main__":
    unittest.main()
