"""Models as people write them follow PyTorch's losses on every layout."""

import unittest

import torch
import transformers as hf
from torch import nn

from exported.testing.harness import SAMPLES, Case, export

ONE = "--microbatch=4"
PIPELINE = "--microbatch=2 --pipeline=2"
EVERY_LAYOUT = [
    ONE,
    f"{PIPELINE} --schedule=zb_v --recompute=selective",
    "--microbatch=1 --pipeline=2 --data_parallel=2 --shard=parameters --partition=uniform",
]
ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}


def dropout(rate):
    return {"hidden_dropout_prob": rate, "attention_probs_dropout_prob": rate}


def text(vocabulary=50):
    """Rows of different lengths, so that microbatches have different counts of labels."""
    ids = torch.randint(2, vocabulary, (SAMPLES, 8))
    mask = torch.arange(8) < torch.randint(2, 9, (SAMPLES, 1))
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}


def classes():
    return {"labels": torch.randint(2, (SAMPLES,))}


def images():
    return {"pixel_values": torch.randn(SAMPLES, 3, 32, 32), **classes()}


def bert(rate=0.0):
    return hf.BertForSequenceClassification(
        hf.BertConfig(vocab_size=50, **ENCODER, **dropout(rate))
    )


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.lstm = nn.LSTM(8, 12, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(24, 2)

    def forward(self, ids):
        return self.head(self.lstm(self.embed(ids))[0][:, -1])


class ArchitecturesTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def test_bert(self):
        Case(bert(), text() | classes()).check(*EVERY_LAYOUT)

    def test_dropout_is_the_same_on_every_layout_and_off_in_validation(self):
        case = Case(bert(0.3), text() | classes())
        one = case.train("--microbatch=2")
        case.check_validation(one)
        without = Case(case.model.eval(), case.data, program=export(case.model, case.data))
        warned = without.train()
        self.assertIn("export model.train()", warned.stderr)
        self.assertNotAlmostEqual(one.column("loss")[0], warned.column("loss")[0], places=5)

        resumed = case.train(f"{PIPELINE} --recompute=full --steps=2")
        resumed = case.train("--microbatch=2 --data_parallel=3", resumed.out)
        torch.testing.assert_close(resumed.column("loss"), one.column("loss"), rtol=1e-4, atol=0)

    def test_resnet(self):
        config = hf.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[2, 1], layer_type="basic"
        )
        case = Case(hf.ResNetForImageClassification(config), images())
        case.check("", "--pipeline=2")
        case.check("--microbatch=3 --pipeline=2 --recompute=full", microbatch=3)
        weights = torch.load(case.train("--valid_every=1").out / "model.pt")
        counts = {it.item() for name, it in weights.items() if name.endswith("num_batches_tracked")}
        self.assertEqual(counts, {4})

    def test_vit(self):
        config = hf.ViTConfig(image_size=32, patch_size=16, **ENCODER, **dropout(0.0))
        Case(hf.ViTForImageClassification(config), images()).check(*EVERY_LAYOUT)

    def test_llama_with_a_tied_head_of_many_classes(self):
        config = hf.LlamaConfig(
            vocab_size=1100,
            num_key_value_heads=1,
            tie_word_embeddings=True,
            use_cache=False,
            **ENCODER,
        )
        case = Case(hf.LlamaForCausalLM(config), text(1100))
        case.check(*EVERY_LAYOUT)
        in_bf16 = case.train(f"{PIPELINE} --precision=bf16").column("loss")
        torch.testing.assert_close(in_bf16, case.reference(6)[0], rtol=0.01, atol=0)

    def test_t5(self):
        config = hf.T5Config(
            vocab_size=50,
            d_model=16,
            d_kv=8,
            d_ff=24,
            num_layers=2,
            num_heads=2,
            dropout_rate=0.0,
            use_cache=False,
            decoder_start_token_id=0,
        )
        Case(hf.T5ForConditionalGeneration(config), text()).check(
            *EVERY_LAYOUT, f"{ONE} --pipeline=4"
        )

    def test_lstm_with_a_named_loss(self):
        model, data = Lstm(), {"ids": text()["input_ids"]}
        case = Case(
            model,
            data | classes(),
            program=export(model, data),
            flags="--loss=cross_entropy --target=labels",
            loss=lambda it, batch: nn.functional.cross_entropy(it(batch["ids"]), batch["labels"]),
        )
        case.check(ONE, PIPELINE, EVERY_LAYOUT[2])
        right = model(data["ids"][:6]).argmax(1) == case.data["labels"][:6]
        self.assertAlmostEqual(
            case.train(PIPELINE).column("accuracy")[0], right.double().mean().item()
        )


if __name__ == "__main__":
    unittest.main()
