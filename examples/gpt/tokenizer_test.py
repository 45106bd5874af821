"""Holds the tokenizer to `transformers`, with a small vocabulary that is trained here."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import unicodedata
import unittest
from pathlib import Path

import numpy
import tokenizers
import transformers

WORDS = """it's IT'S we're they've I'm he'll she'd don't '' 'x \u2019s the The 1234567 3.14 ²½Ⅷ ٣٤
    naïve e\u0301 Ελλάδα привет 你好世界 こんにちは 한국어 हिन्दी שלום
    \U0001f469\u200d\U0001f467 \U0001f1e9\U0001f1ea ... ?! -- _"""
PIECES = [
    *WORDS.split(),
    *" \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff\x7f\xad\0",
    *[" ", " ", " ", "  ", "   ", "\r\n", "\n\n", " \n", "aaaaaaa", "\U0010ffff", "\ufffd"],
    *["<|endoftext|>", "<|endoftext|", "<|", "<pad>", "<pad>x", "[M]", "two words", "x<pad"],
]


def hard_text(seed):
    return "x" + "".join(random.Random(seed).choices(PIECES, k=30000))


class TokenizerTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        trainer = tokenizers.ByteLevelBPETokenizer()
        trainer.train_from_iterator(
            [hard_text(0)], 900, show_progress=False, special_tokens=["<|endoftext|>"]
        )
        cls.trainer = trainer

    def setUp(self):
        self.root = Path(tempfile.mkdtemp(dir=os.environ["TEST_TMPDIR"]))
        self.model = self.root / "model"
        self.model.mkdir()
        self.trainer.save_model(str(self.model))

    def run_tokenize(self, data):
        command = [os.environ["TOKENIZE"], self.model, data, self.root / "out.bin"]
        environment = {**os.environ, "BATON_CACHE": str(self.root / "cache")}
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)

    def tokens(self, data):
        if isinstance(data, bytes):
            (self.root / "text").write_bytes(data)
            data = self.root / "text"
        done = self.run_tokenize(data)
        self.assertEqual(done.returncode, 0, done.stderr)
        return numpy.fromfile(self.root / "out.bin", "<u2").tolist()

    def reference(self, **options):
        return transformers.GPT2Tokenizer.from_pretrained(self.model, **options)

    def check(self, text):
        numpy.testing.assert_array_equal(self.tokens(text.encode()), self.reference().encode(text))

    def keep_only_what_is_saved(self, tokenizer):
        shutil.rmtree(self.model)
        tokenizer.save_pretrained(self.model)
        self.assertFalse((self.model / "merges.txt").exists())

    def test_vocab_and_merges(self):
        self.check(hard_text(1))

    def test_merges_saved_on_windows(self):
        expected = self.tokens(hard_text(1).encode())
        merges = self.model / "merges.txt"
        merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b"\r\n"))
        self.assertEqual(self.tokens(hard_text(1).encode()), expected)

    def test_tokenizer_json_with_added_tokens(self):
        tokenizer = self.reference()
        mask = tokenizers.AddedToken("[M]", lstrip=True, rstrip=True)
        tokenizer.add_special_tokens({"pad_token": "<pad>", "mask_token": mask})
        tokenizer.add_tokens(["two words", "two", "x<pad"])
        self.keep_only_what_is_saved(tokenizer)
        self.check(hard_text(2))

    def test_prefix_space(self):
        self.keep_only_what_is_saved(self.reference(add_prefix_space=True))
        self.check(hard_text(3))

    def test_characters_are_classed_alike(self):
        # Merges that join a letter, a digit, a mark or a tab to any byte show where words end.
        vocab = json.loads((self.model / "vocab.json").read_text())
        alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
        merges = [(left, right) for left in "a1!ĉ" for right in sorted(alphabet)]
        for left, right in merges:
            vocab.setdefault(left + right, len(vocab))
        (self.model / "vocab.json").write_text(json.dumps(vocab))
        (self.model / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in merges))
        codes = [*range(0x3100), *range(0x3100, 0x20000, 23)]
        known = [chr(c) for c in codes if unicodedata.category(chr(c)) not in ("Cn", "Cs")]
        self.check("".join(f"a{c} 1{c} !{c} x\t{c}\n" for c in known))

    def test_long_words(self):
        self.check("a" * 100001 + " " * 100000 + "你好" * 20000 + "\n" * 50000)

    def test_malformed_utf8_is_kept_byte_by_byte(self):
        tokenizer = self.reference()
        spelled = dict(zip("\xff\xc0\xaf\xed\xe4\xbd\xf4\xa0\x80\x90", "ÿÀ¯íä½ôłĢĲ", strict=True))
        for bad in [b"\xff", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe4\xbd"]:
            ids = tokenizer.convert_tokens_to_ids([spelled[chr(byte)] for byte in bad])
            self.assertEqual(
                self.tokens(b"the " + bad + b" the" + bad),
                tokenizer.encode("the ") + ids + tokenizer.encode(" the") + ids,
            )

    def test_a_folder(self):
        files = {"b": "three", "a/2": "two", "a/1": "one", "c": "", "d.png": "P\0", "e.bin": "xx"}
        for name, text in (files | {".hidden": "no", ".git/config": "no"}).items():
            (self.root / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / "data" / name).write_text(text)
        expected = self.reference().encode("one<|endoftext|>two<|endoftext|>three")
        self.assertEqual(self.tokens(self.root / "data"), expected)

    def test_the_cache_is_used_until_the_text_changes(self):
        first = self.tokens(b"one two")
        self.assertEqual(self.tokens(self.root / "text"), first)
        self.assertEqual(len(list(self.root.glob("cache/**/artifact"))), 1)
        self.assertEqual(self.tokens(b"two one"), self.reference().encode("two one"))

    def test_other_tokenizers_and_damage_are_refused(self):
        (self.root / "text").write_text("text")
        good = json.loads(self.trainer.to_str())
        for change, message in [
            ({"normalizer": {"type": "Lowercase"}}, "normalizer"),
            ({"pre_tokenizer": {"type": "Whitespace"}}, "pre_tokenizer"),
            ({"model": good["model"] | {"type": "WordPiece"}}, "WordPiece"),
            ({"model": good["model"] | {"merges": [["t", "nowhere"]]}}, "not in the vocabulary"),
            ({"model": good["model"] | {"merges": [3]}}, "not a merge"),
            ({"model": {"vocab": {"t": -1}}}, "cannot be -1"),
            ({"model": {"vocab": {"t": 0}}}, "no token for the byte 0x65"),
            ({"model": []}, "no tokens"),
            ({"added_tokens": [{"id": 1, "content": ""}]}, "not an added token"),
        ]:
            with self.subTest(message):
                (self.model / "tokenizer.json").write_text(json.dumps(good | change))
                done = self.run_tokenize(self.root / "text")
                self.assertEqual(done.returncode, 1)
                self.assertIn(message, done.stderr)


if __name__ == "__main__":
    unittest.main()
