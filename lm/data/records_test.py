"""JSON Lines records, against tokenizers and transformers' `apply_chat_template`."""

import gzip
import json
import random
import shutil
import unittest

import transformers
import zstandard

from lm.data.dataset_testing import IGNORED, TEMPLATE, DatasetCase, lines, make_model, prose

EOS = 1


def turns(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def chats(count, longest=12):
    rng = random.Random(count)
    return [
        {
            "messages": turns(
                *((role, prose(rng.random(), rng.randint(1, longest))) for role in roles)
            )
        }
        for roles in rng.choices([["user", "assistant"], ["user", "assistant"] * 2], k=count)
    ]


def documents(batch):
    """The (inputs, targets) of each document of a packed batch, less the padding."""
    found = []
    for row in zip(batch["input"], batch["target"], batch["positions"], strict=True):
        for token, target, position in zip(*row, strict=True):
            if position == 0:
                found.append(([], []))
            assert position == len(found[-1][0])
            found[-1][0].append(token)
            found[-1][1].append(target)
    return [(ids, targets) for ids, targets in found if any(ids) or set(targets) != {IGNORED}]


class RecordCase(DatasetCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.reference = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(cls.model / "tokenizer.json"), bos_token="<s>"
        )

    def example(self, messages, tools=None):
        # A generation block cannot straddle an if, so the marks are put around each reply.
        begin, rest = TEMPLATE.split("{% if m.role == 'assistant' %}BEGIN{% endif %}")
        body, end = rest.split("{% if m.role == 'assistant' %}END{% endif %}")
        marked = "{% if m.role == 'assistant' and not m.given %}{% generation %}" + body
        marked += "{% endgeneration %}{% else %}" + body + "{% endif %}"
        encoded = self.reference.apply_chat_template(
            messages, tools, chat_template=begin + marked + end, return_assistant_tokens_mask=True
        )
        return {"ids": encoded["input_ids"], "mask": encoded["assistant_masks"]}

    def text_example(self, text):
        ids = self.tokenizer.encode(text).ids
        return {"ids": ids, "mask": [1] * len(ids)}

    def piece(self, record, context):
        ids, mask = self.example(record["messages"]).values()
        targets = [token if trained else IGNORED for token, trained in zip(ids, mask, strict=True)]
        return ids[:-1][:context], targets[1:][:context]

    def printed(self, path, model=None):
        done = self.tokenize("--json", model or self.model, path)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]


class FormTest(RecordCase):
    def test_every_form(self):
        pair = turns(("user", "a river"), ("assistant", "the stone"))
        system = turns(("system", "runs"))
        tools = [{"type": "function", "function": {"name": "z", "description": "naïve"}}]
        call = {"role": "assistant", "content": None, "tool_calls": [{"name": "z", "a": {"b": 1}}]}
        calling = [*turns(("developer", "so")), pair[0], call, *turns(("tool", "12")), pair[1]]
        parts = [{"type": "text", "text": "a "}, {"type": "text", "text": "river"}]
        shared = [{"from": "human", "value": "a river"}, {"from": "gpt", "value": "the stone"}]
        alpaca = {"instruction": "a river", "output": "the stone"}
        cases = [
            ({"text": "a river\n", "id": 3, "messages": None}, self.text_example("a river\n")),
            ({"text": ""}, self.text_example("")),
            ({"messages": pair * 2, "prompt": "a river"}, self.example(pair * 2)),
            ({"messages": [{"role": "user", "content": parts}, pair[1]]}, self.example(pair)),
            ({"messages": calling, "tools": tools}, self.example(calling, tools)),
            ({"messages": pair, "tools": json.dumps(tools)}, self.example(pair, tools)),
            ({"prompt": "a river", "completion": "the stone"}, self.example(pair)),
            (
                {"prompt": [*pair, pair[0]], "completion": [pair[1]], "system": "runs"},
                self.example([*system, pair[0], pair[1] | {"given": True}, *pair]),
            ),
            (
                {"messages": turns(("User", "a river"), (" ASSISTANT ", "the stone"))},
                self.example(pair),
            ),
            ({"conversations": [shared[0] | {"from": "Human"}, shared[1]]}, self.example(pair)),
            ({"conversations": shared}, self.example(pair)),
            ({"conversations": shared, "system": "runs"}, self.example(system + pair)),
            (alpaca | {"input": "", "text": "a copy"}, self.example(pair)),
            (
                alpaca | {"input": "12", "system": "runs"},
                self.example([*system, *turns(("user", "a river\n\n12")), pair[1]]),
            ),
        ]
        printed = self.printed(self.write("a.jsonl", lines(record for record, _ in cases)))
        for (record, expected), got in zip(cases, printed, strict=True):
            self.assertEqual(got, expected, record)

    def test_a_completion_without_a_template_is_joined_to_its_prompt(self):
        model, tokenizer = make_model(template=False)
        path = self.write("a.jsonl", lines([{"prompt": "a river", "completion": " the stone"}]))
        ids, given = tokenizer.encode("a river the stone</s>").ids, len(tokenizer.encode("a river"))
        mask = [0] * given + [1] * (len(ids) - given)
        self.assertEqual(self.printed(path, model), [{"ids": ids, "mask": mask}])
        path = self.write("a.jsonl", lines(chats(1)))
        self.refuses(path, "a.jsonl line 1", "no chat template", model=model)

    def test_a_file_as_people_save_it(self):
        records = [{"text": prose(seed, 300)} for seed in range(400)]
        expected = [self.text_example(record["text"]) for record in records]
        clean = lines(records)
        for name, contents in {
            "clean.jsonl": clean,
            "windows.ndjson": b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n").strip(),
            "mac.jsonl": clean.replace(b"\n", b"\r"),
            "unnamed.txt": clean,
            "array.json": json.dumps(records).encode(),
            "indented.json": json.dumps(records, indent=2).encode(),
            "jq.json": "\n".join(json.dumps(record, indent=2) for record in records).encode(),
            "a.jsonl.gz": gzip.compress(clean[:999]) + gzip.compress(clean[999:]),
            "a.zst": zstandard.compress(clean[:999]) + zstandard.compress(clean[999:]),
        }.items():
            with self.subTest(name):
                self.assertTrue(self.printed(self.write(name, contents)) == expected)
        shards = {"0.jsonl": lines(records[:9]), "1.json.gz": gzip.compress(lines(records[9:]))}
        folder = self.folder(shards | {"README.md": b"Texts", "state.json": b'{"rows": 400}'})
        data, whole = self.open(folder), self.open(self.write("a.jsonl", clean))
        self.assertEqual(data["fingerprint"], whole["fingerprint"])
        self.assertIn("README.md and 1 more: not JSON Lines", data["summary"])

    def test_a_bad_record_names_its_file_line_and_cause(self):
        reply = {"role": "assistant", "content": "a"}
        for bad, message in [
            (b'{"text": "a"', "not valid JSON"),
            (b"```json", 'starts with {, but this line is "```json"'),
            (b"# Caf\xe9", 'starts with {, but this line is "# Caf'),
            (b'{"text": "\xff"}', "UTF-8"),
            (b'{"text": "a"} {"text": "b"}', "not valid JSON"),
            (b'{"text": "a"}\0{', "NUL"),
            (b'{"text": ' + b"[" * 99999, "nested"),
            (b'{"text": "' + b"a" * 2**26 + b'"}', "longer than"),
            ({str(key): 1 for key in range(5000)}, "keys"),
            ("text", "must be a JSON object"),
            ({"text": 3}, '"text" must be a string'),
            ({"question": "a"}, '["question"] has no known form'),
            ({"messages": []}, "no reply"),
            ({"messages": turns(("user", "a"))}, "no reply"),
            ({"prompt": [reply], "completion": turns(("user", "a"))}, "no reply"),
            (
                {"messages": [reply, *turns(("robot", "a"))]},
                'message 2 of "messages": unknown role',
            ),
            ({"conversations": [{"from": "bob", "value": "a"}]}, 'unknown role "bob"'),
            ({"messages": "a"}, "must be a list"),
            ({"messages": turns(("assistant", None))}, '"content" must be'),
            ({"messages": turns(("assistant", [{"type": "image"}]))}, "Only text"),
            ({"messages": [reply | {"weight": 0}]}, '"weight"'),
            ({"messages": [reply | {"train": False}]}, '"train"'),
            ({"prompt": "a", "completion": "b", "label": False}, '"label"'),
            ({"prompt": "a", "completion": "b", "history": [["c", "d"]]}, '"history"'),
            ({"messages": [reply], "tools": 3}, '"tools" must be a list'),
            ({"prompt": "a"}, '"completion" is missing'),
            ({"instruction": "a"}, '"output" is missing'),
            ({"instruction": "a", "output": "b", "history": [["c", "d"]]}, '"history"'),
        ]:
            line = bad if isinstance(bad, bytes) else json.dumps(bad).encode()
            path = self.write("a.jsonl", b'{"text": "a"}\r\n\n' + line + b"\n[later\n")
            self.refuses(path, f"{path} line 3: ", message, model=self.model)

    def test_bad_files(self):
        good = lines([{"text": prose(seed, 99)} for seed in range(999)])
        for name, contents, message in [
            ("late.jsonl", good + b"x\n" + good + b"y\n", "line 1000:"),
            ("cut.jsonl.gz", gzip.compress(good)[:-9], "is cut off"),
            ("cut.json", b'[\n{"text": "a"},\n', "no closing ]"),
            ("comma.json", b'[\n{"text": "a"}\n{"text": "a"}]', "line 3: expected a comma"),
            ("other.txt", lines([{"body": "some text"}] * 9), "no known form"),
            ("blank.jsonl", b"\n\n", "no records"),
        ]:
            self.refuses(self.write(name, contents), name, message)
        self.refuses(self.folder({"0.json": good, "1.json": b'{"te'}), "1.json line 1")

    def test_the_view_for_people_marks_the_reply(self):
        record = {"prompt": "a \x1b[2Jriver", "completion": "the stone"}
        shown = self.tokenize(self.model, self.write("a.jsonl", lines([record]))).stdout
        self.assertIn("assistant\n⟦the stone<|end|>⟧\n", shown)
        self.assertNotIn("\x1b", shown)


class RowTest(RecordCase):
    def test_unpacked_row_k_is_chat_k(self):
        records = chats(40, longest=30)
        path = self.write("a.jsonl", lines(records))
        data = self.open(path, model=self.model, context=40, valid_fraction=0.1)
        pieces = [self.piece(record, 40) for record in records]
        for part, expected in [("training", pieces[:36]), ("validation", pieces[36:])]:
            batch = data[part]["batches"][0]
            length = max(len(ids) for ids, _ in expected)
            self.assertEqual(batch["input"], [(a + [0] * 40)[:length] for a, _ in expected])
            self.assertEqual(batch["target"], [(b + [IGNORED] * 40)[:length] for _, b in expected])
            self.assertEqual(batch["positions"], [[]] * len(expected))
            self.assertEqual(batch["count"], sum(len(ids) for ids, _ in expected))
        cut = sum(len(self.piece(record, 999)[0]) > 40 for record in records)
        lost = sum(set(targets) == {IGNORED} for _, targets in pieces)
        self.assertTrue(0 < lost < cut < 40)
        self.assertRegex(data["summary"], f"{cut} of 40 chats were cut short.* {lost} lost every")
        self.assertTrue(data["records"] and data["chats"])
        self.refuses(path, "every reply lies past --context=2", model=self.model, context=2)

    def test_packing_is_tight_and_keeps_each_chat_whole(self):
        records = chats(300)
        path = self.write("a.jsonl", lines(records))
        rows = self.open(path, model=self.model, context=256, pack=True)["training"]
        pieces = [self.piece(record, 256) for record in records]
        self.assertEqual(sorted(documents(rows["batches"][0])), sorted(pieces))
        self.assertLessEqual(len(rows["batches"][0]["input"][0]), 256)
        self.assertLess(rows["size"], 1.04 * sum(len(ids) for ids, _ in pieces) / 256 + 1)

    def test_no_token_of_a_text_is_lost(self):
        texts = [prose(seed, seed % 9) for seed in range(9000)] + [prose(0, 99), "a</s>"]
        path = self.write("a.jsonl", lines({"text": text} for text in texts))
        expected = []
        for text in texts:
            ids = [*self.tokenizer.encode(text.removesuffix("</s>")).ids, EOS]
            starts = range(0, len(ids) - 1, 8)
            expected += [(ids[:-1][k : k + 8], ids[1:][k : k + 8]) for k in starts]
        data = self.open(path, model=self.model, pack=True)
        self.assertTrue(sorted(documents(data["training"]["batches"][0])) == sorted(expected))
        self.assertFalse(data["chats"])
        self.assertEqual(self.open(path, model=self.model)["training"]["size"], len(expected))

    def test_packed_rows_are_shuffled_alike_from_any_sample_and_without_the_cache(self):
        path = self.write("a.jsonl", lines(chats(60)))
        request = {"model": self.model, "context": 128, "pack": True}
        size = self.open(path, **request)["training"]["size"]

        def rows(begin, end):
            data = self.open(
                path, seed=3, samples=[[k, k + 1] for k in range(begin, end)], **request
            )
            return [(batch["input"], batch["target"]) for batch in data["training"]["batches"]]

        whole = rows(0, 2 * size)
        self.assertEqual(sorted(whole[:size]), sorted(whole[size:]))
        self.assertNotEqual(whole[:size], whole[size:])
        shutil.rmtree(self.cache / "artifacts")
        self.assertEqual(rows(size - 3, 2 * size), whole[size - 3 :])

    def test_one_record_stays_for_training(self):
        data = self.open(self.write("a.jsonl", lines([{"text": "abc"}] * 2)), valid_fraction=0.9)
        self.assertEqual((data["training"]["size"], data["validation"]["size"]), (1, 1))

    def test_tokenizing_is_repeated_only_for_new_records_or_a_new_template(self):
        def tokenized(**request):
            before = len(list(self.cache.glob("**/artifact/tokens")))
            data = self.open(path, model=model, **{"context": 99} | request)
            return len(list(self.cache.glob("**/artifact/tokens"))) - before, data["fingerprint"]

        model, _ = make_model(template=True)
        path = self.write("a.jsonl", lines(chats(9)))
        count, first = tokenized()
        self.assertEqual(count, 1)
        self.assertEqual(tokenized(context=50, pack=True, valid_fraction=0.2), (0, first))
        template = model / "chat_template.jinja"
        template.write_text("a" + template.read_text())
        second = tokenized()[1]
        path.write_bytes(lines(chats(9)[::-1]))
        self.assertEqual(len({first, second, tokenized()[1]}), 3)


class MemoryTest(DatasetCase):
    def test_a_large_file_is_not_held_in_memory(self):
        path = self.write("a.jsonl", lines([{"text": "a" * 1000, "notes": "b" * 3000}]) * 20000)
        data = self.open_in_little_memory(path, context=1000, pack=True, samples=[[0, 1]])
        self.assertIn("20,000 texts to train on", data["summary"])


if __name__ == "__main__":
    unittest.main()
