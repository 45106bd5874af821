"""What the tests of FindModel share: a fake Hub with a small model, and an empty cache."""

import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

from lm.hub.fake_hub import REPOSITORY, FakeHub

TOKEN = "hf_madeUpForTheTest"
WEIGHTS = random.Random(0).randbytes(2 << 20)
SHAPE = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"{}",
    "tokenizer.json": b'{"model": {}}',
    "chat_template.jinja": b"{{ messages }}",
    "merges.txt": b"",
}
MODEL = SHAPE | {"model.safetensors": WEIGHTS}


def contents(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class HubTestCase(unittest.TestCase):
    def setUp(self) -> None:
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache = self.home / ".cache/huggingface/hub"
        self.stored = self.cache / "models--org--tiny"
        self.hub = FakeHub()
        self.addCleanup(self.hub.close)
        self.commit = self.hub.publish(MODEL | {"README.md": b"", "pytorch_model.bin": b"older"})

    def start(
        self, name: str = REPOSITORY, kind: str = "model", **env: str
    ) -> subprocess.Popen[str]:
        # Nothing else is inherited, so that no proxy, token or cache of the user's is used.
        sanitizers = {key: value for key, value in os.environ.items() if "SAN_OPTIONS" in key}
        return subprocess.Popen(
            [os.environ["FIND_MODEL"], kind, "--", name],
            env={**sanitizers, "HOME": str(self.home), "HF_ENDPOINT": self.hub.front.url, **env},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process: subprocess.Popen[str]) -> Path:
        out, self.stderr = process.communicate()
        self.assertEqual(process.returncode, 0, self.stderr)
        self.assertNotIn(TOKEN, self.stderr)
        return self.home / out.removesuffix("\n")

    def find(self, name: str = REPOSITORY, kind: str = "model", **env: str) -> Path:
        return self.finish(self.start(name, kind, **env))

    def refused(
        self, pattern: str, name: str = REPOSITORY, kind: str = "model", **env: str
    ) -> None:
        process = self.start(name, kind, **env)
        _, err = process.communicate()
        self.assertEqual(process.returncode, 1, err)
        self.assertNotIn(TOKEN, err)
        lines = [line for line in err.splitlines() if not line.startswith("downloading ")]
        self.assertEqual(len(lines), 1, err)
        self.assertRegex(lines[0], pattern)

    def requests(self) -> int:
        """Counts the requests since the last call, less those that follow a redirect."""
        count = sum(not request.path.startswith("/moved") for request in self.hub.front.log)
        self.hub.front.log.clear()
        self.hub.store.log.clear()
        return count
