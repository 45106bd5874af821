"""Saves a tiny random Llama to the given folder, and prints what generate.cc should."""

import sys

import torch
import transformers

torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=256,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    initializer_range=0.2,
    eos_token_id=None,
)
model = transformers.LlamaForCausalLM(config)
model.save_pretrained(sys.argv[1])
print(*model.generate(torch.tensor([[1, 2, 3]]), max_new_tokens=8, do_sample=False)[0, 3:].tolist())
