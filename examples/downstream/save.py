"""Saves the state_dict of model.h's module to the given file, and prints its output for ones."""

import sys
from collections import OrderedDict

import torch

model = torch.nn.Sequential(
    OrderedDict(hidden=torch.nn.Linear(4, 16), tanh=torch.nn.Tanh(), output=torch.nn.Linear(16, 1))
)
torch.save(model.state_dict(), sys.argv[1])
print(model(torch.ones(4)).item())
