"""Holds the model's loss and gradients to those of Python PyTorch on the same weights."""

import io
import os
import subprocess
import unittest

import torch
from torch.nn import functional


def reference_loss(weights, tokens, heads=3):
    def norm(x, name):
        return functional.layer_norm(
            x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"]
        )

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    length = tokens.shape[1] - 1
    future = torch.full((length, length), -torch.inf).triu(1)
    x = weights["embed.tokens"][tokens[:, :-1]] + weights["embed.positions"][:length]
    for block in ["h.0", "h.1"]:
        parts = dense(norm(x, f"{block}.ln_1"), f"{block}.qkv").chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
        attended = (q @ k.mT / q.shape[-1] ** 0.5 + future).softmax(-1) @ v
        x = x + dense(attended.transpose(1, 2).flatten(2), f"{block}.mix")
        hidden = dense(norm(x, f"{block}.ln_2"), f"{block}.up")
        x = x + dense(functional.gelu(hidden, approximate="tanh"), f"{block}.down")
    logits = norm(x, "head.ln_f") @ weights["embed.tokens"].T
    return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


class ModelTest(unittest.TestCase):
    def test_loss_and_gradients(self):
        dump = torch.load(
            io.BytesIO(subprocess.check_output(os.environ["DUMP"])), weights_only=False
        )
        weights = {name: dump[name].requires_grad_() for name in dump if f"grad.{name}" in dump}
        self.assertEqual(len(weights), 28)
        loss = reference_loss(weights, dump["tokens"])
        loss.backward()
        torch.testing.assert_close(dump["loss"], loss)
        for name, weight in weights.items():
            torch.testing.assert_close(dump[f"grad.{name}"], weight.grad, rtol=1e-4, atol=1e-6)


if __name__ == "__main__":
    unittest.main()
