"""Writes a tied Llama's fp32 folder as a file for llama.cpp's benchmark, with no tokenizer.

Usage: write_gguf.py FOLDER fp32|bf16 FILE

The rows of q and k are not permuted for llama.cpp's RoPE, which changes its text but not its speed.
"""

import importlib
import json
import sys
from pathlib import Path

import safetensors.numpy

# Only llama.cpp's environment has it.
gguf = importlib.import_module("gguf")


def main(folder: Path, precision: str, file: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in safetensors.numpy.load_file(folder / "model.safetensors").items():
        kinds = gguf.GGMLQuantizationType
        kind = kinds.BF16 if precision == "bf16" and weight.ndim == 2 else kinds.F32
        name = names.get_name(key, try_suffixes=[".weight"])
        writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
