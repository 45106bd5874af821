"""What the data tests share: a small tokenizer, and the programs under test."""

import json
import os
import random
import subprocess
import tempfile
import unittest
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers

IGNORED = -100
VOCABULARY = 'the a river stone naïve 你好 runs over 12 345 and, then. {{x}} "so" back\\slash'
TEMPLATE = (
    "{{ bos_token }}{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}BEGIN{% endif %}{{ m.content or '' }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}<|end|>"
    "{% if m.role == 'assistant' %}END{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=os.environ["TEST_TMPDIR"]))


def prose(seed: float, words: int) -> str:
    return " ".join(random.Random(seed).choices(VOCABULARY.split(), k=words))


def lines(records: Iterable[Any]) -> bytes:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def make_model(template: bool) -> tuple[Path, tokenizers.Tokenizer]:
    """A folder with a tokenizer that adds BOS, and that tokenizer."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "</s>", "<|start|>", "<|end|>"]
    tokenizer.train_from_iterator([prose(0, 999)], 330, show_progress=False, special_tokens=special)
    tokenizer = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    folder = new_folder()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if template:
        (folder / "chat_template.jinja").write_text(
            TEMPLATE.replace("BEGIN", "").replace("END", "")
        )
    return folder, tokenizer


class DatasetCase(unittest.TestCase):
    cache: Path
    environment: dict[str, str]
    model: Path
    tokenizer: tokenizers.Tokenizer
    dump: subprocess.Popen[str]

    @classmethod
    def setUpClass(cls) -> None:
        cls.cache = new_folder()
        cls.environment = {**os.environ, "BATON_CACHE": str(cls.cache)}
        cls.model, cls.tokenizer = make_model(template=True)
        cls.dump = cls.enterClassContext(
            subprocess.Popen(
                [os.environ["DUMP"]],
                text=True,
                env=cls.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )

    def write(self, name: str, contents: bytes) -> Path:
        return self.folder({name: contents}) / name

    def folder(self, files: dict[str, bytes]) -> Path:
        folder = new_folder()
        for name, contents in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)
        return folder

    def ask(self, path: Path, **request: Any) -> Any:
        request = {"path": path, "context": 8} | request
        print(json.dumps(request, default=str), file=self.dump.stdin, flush=True)
        assert self.dump.stdout is not None
        return json.loads(self.dump.stdout.readline())

    def open(self, path: Path, **request: Any) -> Any:
        data = self.ask(path, **request)
        self.assertNotIn("error", data)
        return data

    def open_in_little_memory(self, path: Path, **request: Any) -> Any:
        """Opens `path`, and checks that the process's peak memory grew by less than 32 MiB.

        The test needs a class of its own, so that no other has raised the peak.
        """

        def peak() -> int:
            status = Path(f"/proc/{self.dump.pid}/status").read_text()
            return int(status.split("VmHWM:")[1].split()[0]) * 1024

        # Each core has buffers of its own.
        os.sched_setaffinity(self.dump.pid, sorted(os.sched_getaffinity(0))[:2])
        self.open(self.write("warm.jsonl", lines([{"text": "a river"}])))
        before = peak()
        data = self.open(path, **request)
        self.assertLess(peak() - before, 32 << 20)
        return data

    def refuses(self, path: Path, *messages: str, **request: Any) -> None:
        with self.subTest(path.name, messages=messages):
            error = self.ask(path, **request).get("error", "accepted")
            for message in messages:
                self.assertIn(message, error)

    def tokenize(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        command = [os.environ["TOKENIZE"], *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, env=self.environment, check=False
        )
