"""Holds Tokenizer to the `tokenizers` library: ids, offsets and decoded text."""

import itertools
import json
import tempfile
import unicodedata
import unittest
from pathlib import Path

import tokenizers

from lm.text import tokenizer_testing as parts
from lm.text.tokenizer_testing import hard_text, probe

SHAPES = parts.shapes()
TEXTS = ["", *parts.PIECES, *parts.UNSEEN, *(hard_text(seed, 12) for seed in range(150))]


def with_added(shape, *tokens):
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(shape))
    tokenizer.add_tokens(list(tokens))
    return json.loads(tokenizer.to_str())


def with_model(shape, **fields):
    return shape | {"model": shape["model"] | fields}


class TokenizerTestCase(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, shape, name="tokenizer.json"):
        (self.folder / name).write_text(json.dumps(shape))

    def same(self, actual, expected, what):
        # assertEqual takes minutes to describe how two long lists differ.
        if actual != expected:
            pairs = enumerate(itertools.zip_longest(actual, expected))
            at = next(i for i, (a, b) in pairs if a != b)
            self.fail(f"{what}, at {at}: {actual[at : at + 8]} != {expected[at : at + 8]}")

    def check(self, shape, texts=TEXTS, offsets=True, part_size=1):
        self.save(shape)
        reference = tokenizers.Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        answer = probe(self.folder, [text.encode() for text in texts], part_size)
        self.assertIsNone(answer.get("error"))
        self.assertEqual(answer["size"], reference.get_vocab_size())
        for text, ours in zip(texts, answer["texts"], strict=True):
            name = ascii(text[:200])
            full = reference.encode(text)
            self.same(ours["ids"], full.ids, f"ids of {name}")
            bare = reference.encode(text, add_special_tokens=False).ids
            for field in ["bare_ids", "long_ids", "cut_ids"]:
                self.same(ours[field], bare, f"{field} of {name}")
            for field, skip in [("decoded", False), ("decoded_plain", True)]:
                decoded = bytes.fromhex(ours[field]).decode(errors="replace")
                self.same(decoded, reference.decode(full.ids, skip), f"{field} of {name}")
            # Where a Unicode form changes a cluster, Baton's offsets cover the whole cluster.
            changes = (
                "NF" in str(shape["normalizer"])
                and reference.normalizer.normalize_str(text) != text
            )
            if offsets and not changes:
                starts = [0, *itertools.accumulate(len(c.encode()) for c in text)]
                spans = [[starts[a], starts[b]] for a, b in full.offsets if a < b]
                self.same([s for s in ours["offsets"] if s[0] < s[1]], spans, f"offsets of {name}")
        return answer["texts"]


class FamilyTest(TokenizerTestCase):
    def test_short_texts(self):
        for name, shape in SHAPES.items():
            with self.subTest(name):
                self.check(shape)

    def test_added_tokens(self):
        token = tokenizers.AddedToken
        tokens = [
            token("[M]", lstrip=True, rstrip=True, special=True),
            token("<tool>", normalized=False),
            token("two words", normalized=False),
            token("two", normalized=False),
            token("the", single_word=True, normalized=False),
            token("e\u0301", normalized=True),
            token("3.1", normalized=True),
            token("\n\n", normalized=True),
        ]
        for name, shape in SHAPES.items():
            with self.subTest(name):
                self.check(with_added(shape, *tokens))

    def test_a_long_text_is_cut_among_threads(self):
        text = hard_text(0, 60_000)
        for name, shape in SHAPES.items():
            with self.subTest(name):
                (ours,) = self.check(shape, [text], offsets=False, part_size=100)
                self.assertGreater(len(ours["long_ends"]), 1)
                self.assertEqual(ours["long_ends"][-1], len(text.encode()))
                self.assertLess(max(b - a for a, b in itertools.pairwise(ours["cut_ends"])), 500)

    def test_more_words_than_the_cache_holds(self):
        words = ["".join(letters) for letters in itertools.product("aehilnst", repeat=6)][:60_000]
        self.check(SHAPES["gpt2"], [" ".join(words + words[::7])], offsets=False, part_size=10_000)

    def test_long_words(self):
        texts = [piece * 20_000 for piece in ["a", " ", "\n", "你", "1", "\u0301\u0323", " \n"]]
        for name in ["qwen", "llama2_new"]:
            with self.subTest(name):
                self.check(SHAPES[name], texts, offsets=False, part_size=1000)

    def test_malformed_utf8_comes_back_from_its_tokens(self):
        bad = [b"\xff", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe4\xbd", b"\x80"]
        texts = [b"the " + bytes_ + b" the" + bytes_ for bytes_ in bad]
        for name, shape in SHAPES.items():
            with self.subTest(name):
                self.save(shape)
                for text, ours in zip(texts, probe(self.folder, texts)["texts"], strict=True):
                    self.assertEqual(bytes.fromhex(ours["decoded_plain"]), text)
                    self.assertEqual(ours["cut_ids"], ours["bare_ids"])


class ComponentTest(TokenizerTestCase):
    def test_unicode_forms(self):
        # Unicode 3.2's characters are normalized alike by every later version.
        old = unicodedata.ucd_3_2_0
        known = [c for c in map(chr, range(0x20000)) if old.category(c) not in ("Cn", "Cs")]
        changing = [c for c in known if old.decomposition(c) or old.combining(c)]
        text = "".join(f"a{c}\u0323 {old.normalize('NFD', c)}\n" for c in changing)
        for form in ["NFC", "NFD", "NFKC", "NFKD"]:
            with self.subTest(form):
                self.check(SHAPES["qwen"] | {"normalizer": {"type": form}}, [*TEXTS, text])

    def test_offsets_cover_a_cluster_that_is_composed(self):
        (ours,) = self.check(SHAPES["qwen"], ["1e\u03012"])
        self.assertEqual({tuple(span) for span in ours["offsets"]}, {(0, 1), (1, 4), (4, 5)})

    def test_split_behaviors(self):
        behaviors = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
        for behavior, invert in itertools.product(behaviors, [False, True]):
            with self.subTest(behavior=behavior, invert=invert):
                splitter = parts.before_bytes(parts.split(r"\s|\p{N}{2}", behavior, invert))
                self.check(SHAPES["smollm2"] | {"pre_tokenizer": splitter})

    def test_patterns(self):
        for pattern in [
            r"[\p{Lu}\p{Lt}\p{M}]*[\p{Ll}\p{M}]+(?i:'s|'t)?|\p{N}{1,3}|\s*[\r\n/]+",
            r"[一-龥\u3040-\u309f]+|[!-/:-@]|\p{Greek}+|\p{Han}",
            r"\s+$|^.|(?<=a)a|\d{1,3}(?=\d{3})",
            r"\p{L}++|(?>\s+)\S|\x41|a*",
        ]:
            with self.subTest(pattern):
                splitter = parts.before_bytes(parts.split(pattern))
                self.check(SHAPES["smollm2"] | {"pre_tokenizer": splitter})

    def test_prefix_space(self):
        self.check(SHAPES["gpt2"] | {"pre_tokenizer": parts.byte_level(add_prefix_space=True)})

    def test_metaspace(self):
        steps = [parts.metaspace(s, b) for s in ["always", "first", "never"] for b in [False, True]]
        steps.append({"type": "Metaspace", "replacement": "▁", "add_prefix_space": True})
        texts = [text for text in TEXTS if "<0x" not in text]
        for step in steps:
            with self.subTest(step):
                self.check(SHAPES["llama2_new"] | {"pre_tokenizer": step, "decoder": step}, texts)

    def test_characters_without_a_token(self):
        for unknown, fuse in [("<unk>", True), ("<unk>", False), (None, False)]:
            with self.subTest(unknown=unknown, fuse=fuse):
                model = {"byte_fallback": False, "unk_token": unknown, "fuse_unk": fuse}
                self.check(with_model(SHAPES["llama2_new"], **model), offsets=unknown is not None)

    def test_a_missing_byte_is_dropped_except_by_gpt2(self):
        def without_byte_4(shape):
            vocab = shape["model"]["vocab"]
            return with_model(
                shape, vocab={k.replace("\u0104", "<4>"): v for k, v in vocab.items()}
            )

        self.check(without_byte_4(SHAPES["smollm2"]), ["a\x04b"], offsets=False)
        self.save(without_byte_4(SHAPES["gpt2"]))
        self.assertIn("no token for the byte 0x04", probe(self.folder, [b"a\x04b"])["error"])

    def test_post_processors(self):
        ends = {"cls": ["<s>", 1], "sep": ["</s>", 2]}
        for processor in [
            parts.template("<s>", "<|im_start|>", "A", "</s>"),
            parts.byte_level() | {"type": "RobertaProcessing"} | ends,
        ]:
            with self.subTest(processor["type"]):
                self.check(SHAPES["gpt2"] | {"post_processor": processor})


class FilesTest(TokenizerTestCase):
    def test_roles_in_both_spellings(self):
        self.save(SHAPES["llama3"])
        self.save({"bos_token": "<s>", "eos_token": "</s>"}, "special_tokens_map.json")
        self.save({"eos_token": {"content": "<|im_end|>"}}, "tokenizer_config.json")
        answer = probe(self.folder, [])
        self.assertEqual(answer["special_tokens"], {"bos_token": "<s>", "eos_token": "<|im_end|>"})
        self.assertEqual(answer["end_of_text"], parts.SPECIAL.index("<|im_end|>"))

    def test_a_file_saved_on_windows(self):
        expected = self.check(SHAPES["qwen"], ["naïve café"])
        text = json.dumps(SHAPES["qwen"], indent=2, ensure_ascii=False)
        path = self.folder / "tokenizer.json"
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        self.assertEqual(probe(self.folder, ["naïve café".encode()])["texts"], expected)
        path.write_text(text, encoding="utf-16")
        self.assertIn("save it as UTF-8", probe(self.folder, [])["error"])

    def test_missing_and_damaged_files(self):
        (self.folder / "tokenizer.model").touch()
        self.assertRegex(probe(self.folder, [])["error"], "NOT_FOUND.*tokenizer.json")
        for text, message in [
            (json.dumps(SHAPES["qwen"])[:-100], "not valid JSON"),
            ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
            ("[" * 100_000 + "]" * 100_000, "nested"),
            (json.dumps(with_model(SHAPES["qwen"], merges=["a nowhere"])), "not in the vocabulary"),
            (json.dumps(SHAPES["qwen"] | {"pre_tokenizer": parts.split("(a")}), "unmatched"),
        ]:
            with self.subTest(message):
                (self.folder / "tokenizer.json").write_text(text)
                error = probe(self.folder, [])["error"]
                self.assertRegex(error, f"INVALID_ARGUMENT.*tokenizer.json.*{message}")

    def test_what_is_not_implemented_is_refused_by_name(self):
        good = SHAPES["qwen"]
        after_bytes = {"type": "Sequence", "pretokenizers": [parts.byte_level(), parts.split("a")]}
        cases = [(with_model(good, type=name), name) for name in ["Unigram", "WordPiece"]]
        cases += [
            (good | {part: {"type": name}}, f"{part}.*{name}")
            for part, name in [
                ("normalizer", "Lowercase"),
                ("normalizer", "Precompiled"),
                ("pre_tokenizer", "Whitespace"),
                ("post_processor", "Unheard"),
                ("decoder", "WordPiece"),
            ]
        ]
        cases += [
            (with_model(good, dropout=0.1), "dropout"),
            (with_model(good, end_of_word_suffix="</w>"), "end_of_word_suffix"),
            (good | {"pre_tokenizer": after_bytes}, "after ByteLevel"),
            (good | {"pre_tokenizer": parts.split(r"(a)\1")}, r"uses \\1"),
            (good | {"pre_tokenizer": parts.split("[a-z&&b]")}, "uses &&"),
        ]
        for shape, message in cases:
            with self.subTest(message):
                self.save(shape)
                error = probe(self.folder, [])["error"]
                self.assertRegex(error, f"UNIMPLEMENTED.*tokenizer.json.*{message}")


if __name__ == "__main__":
    unittest.main()
