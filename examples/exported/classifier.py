"""Takes a text classifier of `transformers` to //exported:train, and its trained weights back.

python classifier.py export MODEL TEXTS.jsonl FOLDER    writes model.pt2 and train.safetensors
python classifier.py finish FOLDER MODEL.pt             writes FOLDER/trained, for from_pretrained

Each line of TEXTS.jsonl is an object with a "text" and a "label".
"""

import inspect
import json
import random
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer


def export(name: str, texts: Path, folder: Path) -> None:
    with texts.open(encoding="utf-8-sig") as lines:
        records = [json.loads(line) for line in lines if line.strip()]
    # The tool validates on the end of the data, and many files are sorted by label.
    random.Random(0).shuffle(records)
    labels = sorted({str(record["label"]) for record in records})
    tokenizer = AutoTokenizer.from_pretrained(name)
    data = dict(
        tokenizer(
            [record["text"] for record in records],
            padding=True,
            truncation=True,
            max_length=128,
            return_tensors="pt",
        )
    )
    data["labels"] = torch.tensor([labels.index(str(record["label"])) for record in records])
    model = AutoModelForSequenceClassification.from_pretrained(
        name, id2label=dict(enumerate(labels)), dtype=torch.float32
    )
    # A tokenizer may return tensors that the model does not take, such as token_type_ids.
    arguments = inspect.signature(model.forward).parameters
    data = {key: tensor for key, tensor in data.items() if key in arguments}

    example = {key: tensor[:2].clone() for key, tensor in data.items()}
    batch = {key: {0: torch.export.Dim.DYNAMIC} for key in data}
    program = torch.export.export(model.train(), (), example, dynamic_shapes=batch)

    model.config.save_pretrained(folder / "trained")
    tokenizer.save_pretrained(folder / "trained")
    torch.export.save(program, folder / "model.pt2")
    save_file(data, folder / "train.safetensors")


def finish(folder: Path, weights: Path) -> None:
    config = AutoConfig.from_pretrained(folder / "trained")
    model = AutoModelForSequenceClassification.from_config(config)
    model.load_state_dict(torch.load(weights), strict=True)
    model.save_pretrained(folder / "trained")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["export", name, texts, folder]:
            export(name, Path(texts), Path(folder))
        case ["finish", folder, weights]:
            finish(Path(folder), Path(weights))
        case _:
            sys.exit(__doc__)
