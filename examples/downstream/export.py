"""Exports a small model to the given .pt2 file, and prints its output for ones."""

import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
ones = torch.ones(1, 4)
torch.export.save(torch.export.export(model, (ones,)), sys.argv[1])
print(model(ones).item())
