"""The steps of docs/exported.md, on a tiny BERT: by the tool, and by a C++ loop of one's own."""

import json
import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

import transformers

from examples.exported import classifier

WORDS = ["good", "bad", "a", "film", "book", "was", "very"]


class ClassifierTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        transformers.set_seed(0)
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        transformers.BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained(
            folder / "base"
        )
        config = transformers.BertConfig(
            vocab_size=len(vocabulary),
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=32,
        )
        transformers.BertModel(config).save_pretrained(folder / "base")
        generator = random.Random(0)
        with (folder / "texts.jsonl").open("w") as texts:
            for label in generator.choices(WORDS[:2], k=200):
                words = [*generator.choices(WORDS[2:], k=generator.randrange(4)), label]
                print(json.dumps({"text": " ".join(words), "label": label}), file=texts)
        classifier.export(str(folder / "base"), folder / "texts.jsonl", folder)

    def assert_classifies(self, weights):
        classifier.finish(self.folder, weights)
        pipeline = transformers.pipeline("text-classification", str(self.folder / "trained"))
        answers = pipeline(["a film was bad", "very good", "bad", "a book was good"])
        self.assertEqual([answer["label"] for answer in answers], ["bad", "good", "bad", "good"])

    def test_the_tool(self):
        flags = ["--program=model.pt2", "--data=train.safetensors", "--out=run", "--pipeline=2"]
        flags += ["--lr=0.003", "--epochs=12"]
        environment = {**os.environ, "BATON_CACHE": str(self.folder)}
        subprocess.run([os.environ["TRAIN"], *flags], cwd=self.folder, env=environment, check=True)
        self.assert_classifies(self.folder / "run/model.pt")

    def test_a_loop_of_ones_own(self):
        subprocess.run([os.environ["OWN_LOOP"]], cwd=self.folder, check=True)
        self.assert_classifies(self.folder / "model.pt")


if __name__ == "__main__":
    unittest.main()
