"""Text and token files, against tokenizers, NumPy, gzip and zstandard."""

import bz2
import gzip
import io
import pickle
import struct
import tarfile
import unittest

import numpy
import safetensors.numpy
import zstandard

from lm.data.dataset_testing import IGNORED, DatasetCase, lines, prose

TOKENS = numpy.random.default_rng(0).integers(0, 50257, 10000)
WIDE = numpy.concatenate([[128000], TOKENS[1:] * 2])


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def bare(tokens, dtype="<u2"):
    return numpy.asarray(tokens, dtype).tobytes()


def npy(tokens, version=None):
    file = io.BytesIO()
    numpy.lib.format.write_array(file, tokens, version)
    return file.getvalue()


def llmc(tokens, magic=20240520, version=1, dtype="<u2"):
    return struct.pack("<3i", magic, version, len(tokens)).ljust(1024, b"\0") + bare(tokens, dtype)


def megatron(name, tokens, code, dtype):
    lengths = numpy.array([7, len(tokens) - 10, 3])
    offsets = (lengths.cumsum() - lengths) * numpy.dtype(dtype).itemsize
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 3, 4)
    index += bare(lengths, "<i4") + bare(offsets, "<i8") + bare(range(4), "<i8")
    return {f"{name}.idx": index, f"{name}.bin": bare(tokens, dtype)}


def tar(contents):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        entry = tarfile.TarInfo("a.txt")
        entry.size = len(contents)
        archive.addfile(entry, io.BytesIO(contents))
    return file.getvalue()


class StreamCase(DatasetCase):
    def holds(self, path, tokens, **request):
        data = self.open(path, context=777, keep_remainder=True, **request)
        batch = data["training"]["batches"][0]
        targets = [token for row in batch["target"] for token in row if token != IGNORED]
        numpy.testing.assert_array_equal([batch["input"][0][0], *targets], list(tokens))
        self.assertEqual(data["largest_token"], max(tokens))
        self.assertFalse(data["records"])
        return data

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids


class TextTest(StreamCase):
    def test_rows_and_the_split(self):
        text = bytes(range(1, 102))
        data = self.open(self.write("text", text), valid_fraction=0.25)
        for part, tokens in [("training", text[:76]), ("validation", text[76:])]:
            batch = data[part]["batches"][0]
            starts = range(0, len(tokens) - 8, 8)
            self.assertEqual(batch["input"], [list(tokens[k : k + 8]) for k in starts])
            self.assertEqual(batch["target"], [list(tokens[k + 1 : k + 9]) for k in starts])
            self.assertEqual(batch["positions"], [[] for _ in starts])
        self.assertEqual(data["fingerprint"], f"101 tokens with checksum {crc32c(text):08x}")
        self.assertIn("76 tokens to train on and 25 held out", data["summary"])

    def test_few_held_out_tokens_make_one_shorter_row(self):
        path = self.write("text", bytes(range(1, 101)))
        data = self.open(path, valid_fraction=0.04)
        self.assertEqual(data["validation"]["batches"][0]["input"], [[97, 98, 99]])
        self.assertEqual(self.open(path, valid_fraction=0.01)["validation"]["size"], 0)

    def test_each_epoch_is_a_new_order_that_may_be_entered_anywhere(self):
        path = self.write("text", bytes(range(1, 162)))
        samples = [[0, 20], [20, 40], [17, 23], [20 * 10**12, 20 * 10**12 + 20]]
        batches = self.open(path, seed=7, samples=samples)["training"]["batches"]
        first, second, middle, far = (batch["input"] for batch in batches)
        self.assertEqual(sorted(first), self.open(path)["training"]["batches"][0]["input"])
        self.assertEqual(sorted(first), sorted(second))
        self.assertNotEqual(first, second)
        self.assertEqual(middle, (first + second)[17:23])
        self.assertEqual(sorted(first), sorted(far))
        self.assertEqual([batch["count"] for batch in batches], [160, 160, 48, 160])

    def test_tokenized_text_has_no_bos_plain_or_compressed(self):
        text = prose(1, 30000)
        raw, tokens = text.encode(), self.encode(text)
        long_window = zstandard.ZstdCompressor(
            compression_params=zstandard.ZstdCompressionParameters(window_log=30)
        ).compressobj()
        for name, contents in {
            "a.txt": raw,
            "members.gz": gzip.compress(raw[:999]) + gzip.compress(raw[999:]) + b"\0" * 9,
            "frames": zstandard.compress(raw[:999]) + zstandard.compress(raw[999:]),
            "long.zst": long_window.compress(raw) + long_window.flush(),
            "skippable.zst": b"\x50\x2a\x4d\x18\1\0\0\0x" + zstandard.compress(raw),
        }.items():
            with self.subTest(name):
                self.holds(self.write(name, contents), tokens, model=self.model)
                self.holds(self.write(name, contents), raw)

    def test_a_cut_or_damaged_compressed_file(self):
        raw = prose(1, 60000).encode()
        for packed in [gzip.compress(raw), zstandard.compress(raw)]:
            for size in [5, len(packed) // 2, len(packed) - 1]:
                self.refuses(self.write("cut", packed[:size]), "cut is cut off")
            self.refuses(self.write("tail", packed + b"more bytes"), "tail is a damaged")

    def test_a_folder_of_text_stays_text(self):
        record = lines([{"text": "x"}])
        files = {"b.txt": b"two", "README": b"one", "c.json": record, "d.png": b"P\0"}
        data = self.holds(
            self.folder(files | {"e.bin": b"xx", ".hidden": b"no"}),
            self.encode(f"one</s>two</s>{record.decode()}"),
            model=self.model,
        )
        for note in ["d.png: not UTF-8 text", "e.bin", "c.json as plain text"]:
            self.assertIn(note, data["summary"])

    def test_short_and_long_texts_keep_their_order(self):
        texts = [prose(seed, 250000 if seed == 20 else 9) for seed in range(40)]
        files = {f"{k:02}.txt": text.encode() for k, text in enumerate(texts)}
        files["30.txt"] = gzip.compress(files["30.txt"])
        self.holds(self.folder(files), self.encode("</s>".join(texts)), model=self.model)

    def test_mixed_folders(self):
        record = lines([{"text": "x"}])
        self.refuses(self.folder({"a.txt": b"a", "b.jsonl": record}), "mixes", "a.txt", "b.jsonl")
        self.refuses(self.folder({"a.bin": b"aa", "b.jsonl": record}), "mixes", "a.bin", "b.jsonl")
        self.refuses(self.folder({"README.md": b"a" * 99, "a.parquet": b"PAR1\x15\0"}), "to_json")

    def test_text_that_only_starts_like_json(self):
        for text in [b"[Intro]\nla la la", b"{ int x; }\n{ int y; }\n", b'{"a": 1}\nand so on']:
            self.holds(self.write("text", text), text)

    def test_the_tool_writes_what_is_trained_on(self):
        path = self.write("text", prose(2, 500).encode())
        out = path.with_name("out.bin")
        self.assertEqual(self.tokenize(self.model, path, out).returncode, 0)
        self.assertEqual(numpy.fromfile(out, "<u2").tolist(), self.encode(prose(2, 500)))
        fingerprint = self.open(path, model=self.model)["fingerprint"]
        self.assertEqual(self.open(out)["fingerprint"], fingerprint)
        self.assertEqual(self.tokenize(self.model, path).returncode, 2)


class TokenFileTest(StreamCase):
    def test_every_format_gives_the_same_tokens_and_fingerprint(self):
        pairs = self.folder(megatron("a", TOKENS, 8, "<u2") | megatron("b.x", TOKENS, 4, "<i4"))
        shards = {"0.bin": llmc(TOKENS[:1000]), "1/a.npy": npy(TOKENS[1000:1003])}
        shards |= megatron("2", TOKENS[1003:], 5, "<i8") | {"README.md": b"Shards"}
        expected = f"10000 tokens with checksum {crc32c(bare(TOKENS)):08x}"
        for path in [
            self.write("bare.bin", bare(TOKENS)),
            self.write("llmc.bin", llmc(TOKENS)),
            *(self.write("a.npy", npy(TOKENS.astype(dtype))) for dtype in ["u2", "i4", "u4", "i8"]),
            self.write("rows.bin", npy(TOKENS.reshape(100, 100), (2, 0))),
            *(pairs / name for name in ["a.bin", "a.idx", "a", "b.x.bin", "b.x"]),
            self.folder(shards),
        ]:
            with self.subTest(path.name):
                data = self.holds(path, TOKENS)
                self.assertEqual((data["fingerprint"], data["holds_tokens"]), (expected, True))
        self.assertIn("README.md: not a token file", data["summary"])

    def test_ids_past_16_bits(self):
        first = self.holds(self.write("a.bin", llmc(WIDE, 20240801, 7, "<u4")), WIDE)
        second = self.holds(self.write("a.npy", npy(WIDE)), WIDE)
        self.assertEqual(first["fingerprint"], second["fingerprint"])

    def test_what_would_be_misread_is_refused(self):
        pair = megatron("a", TOKENS, 8, "<u2")
        for name, contents, message in [
            ("wide.bin", bare(WIDE, "<i4"), "32- or 64-bit integers"),
            ("wide.bin", bare(WIDE, "<i8"), "32- or 64-bit integers"),
            ("text.bin", "naïve text\n".encode() * 999, "Name it .txt"),
            ("float.bin", bare(TOKENS, "<f4"), "floats"),
            ("lit.bin", b"LITPKDS".ljust(24, b"\0") + bare(TOKENS), "lit-gpt"),
            ("safe.bin", safetensors.numpy.save({"tokens": TOKENS.astype("u2")}), "safetensors"),
            ("pickle.bin", pickle.dumps(TOKENS.astype("u2")), "is a pickle"),
            ("odd.bin", bare(TOKENS) + b"a", "odd number of bytes"),
            ("cut.bin", llmc(TOKENS)[:-2], "promises 10000 tokens"),
            ("cut.bin", llmc(TOKENS)[:500], "cut off"),
            ("model.bin", llmc(TOKENS, 20240326, 3), "magic 20240326"),
            ("cut.npy", npy(TOKENS)[:-8], "promises 10000 tokens"),
            ("header.npy", npy(TOKENS)[:30], "damaged NumPy header"),
            ("float.npy", npy(TOKENS.astype("f4")), "array of <f4"),
            ("big.npy", npy(TOKENS.astype(">i4")), "array of >i4"),
            ("fortran.npy", npy(TOKENS.reshape(100, 100).T), "Fortran"),
            ("bare.npy", bare(TOKENS), "no NumPy header"),
            ("labels.npy", npy(numpy.array([1, 2, -100] * 9)), "id -100 at token 2"),
            ("absurd.npy", npy(numpy.array([1, 2**40] * 9)), f"id {2**40} at token 1"),
            ("tokens.ds", bare(TOKENS), "name it .bin"),
            ("small.ds", bare(TOKENS % 100), "name it .bin"),
            ("tokens.bin.gz", gzip.compress(bare(TOKENS)), "compressed"),
            ("alone.idx", pair["a.idx"], "needs its .bin"),
            ("a.tar", tar(b"text " * 9999), "tar archive"),
            ("a.tar.gz", gzip.compress(tar(b"text " * 9999)), "tar archive"),
            ("a.pdf", b"%PDF-1.4\n" + b"1 0 obj\n" * 999, "PDF"),
            ("a.bin", b"version https://git-lfs.github.com/spec/v1\nsize 20000\n", "git lfs pull"),
            ("a.parquet", b"PAR1\x15\0" * 9, "Parquet"),
            ("a.bz2", bz2.compress(b"text"), "compressed"),
            ("wide", ("text" * 99).encode("utf-16"), "UTF-16"),
            ("empty", b"", "is empty"),
            ("short", b"abc", "too short"),
        ]:
            self.refuses(self.write(name, contents), name, message)
        self.refuses(self.folder(pair | {"a.bin": pair["a.bin"][:-2]}) / "a", "not a pair")
        self.refuses(self.folder(pair | {"a.idx": pair["a.idx"][:40]}) / "a", "a.idx is cut off")
        self.refuses(self.folder(megatron("a", TOKENS, 7, "<f4")) / "a", "not integers")


class MemoryTest(DatasetCase):
    def test_a_large_file_is_not_held_in_memory(self):
        path = self.write("large.bin", bare(TOKENS))
        with path.open("r+b") as file:
            file.seek(2**28 - 18)
            file.write(bare(range(1, 10)))
        last = 2**24 - 2
        rows = self.open_in_little_memory(path, samples=[[last, last + 1]])["training"]
        self.assertEqual(rows["size"], last + 1)
        self.assertEqual(rows["batches"][0]["target"], [[0, 0, 0, 0, 0, 0, 1, 2]])


if __name__ == "__main__":
    unittest.main()
