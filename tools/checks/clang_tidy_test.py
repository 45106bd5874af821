import tempfile
import unittest
from pathlib import Path
from unittest import mock

from tools.checks import clang_tidy
from tools.checks.compile_commands import Command

FILES = {
    ".clang-tidy": "Checks: bugprone-*",
    "a/a.cc": '#include <vector>\n#include "baton/a/a.h"\n#include "sibling.h"\n',
    "a/sibling.h": "",
    "a/unused.h": "",
    "b/b.h": '#include "baton/a/a.h"\n',
    "third_party/locks/libraries.txt": "libtorch=2",
    "virtual/baton/a/a.h": '#  include "b/b.h"\n',
}


def key(edited=None, flags=()):
    """Returns the key of a/a.cc in a checkout of its own."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name, text in FILES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text + ("\n" if name == edited else ""))
        command = Command(root, "a/a.cc", "clang", ["-iquote", ".", "-Ivirtual", *flags])
        with mock.patch.object(clang_tidy, "ROOT", root):
            return clang_tidy.cache_key(command)


class CacheKeyTest(unittest.TestCase):
    def test_ignores_the_folder_and_unrelated_files(self):
        self.assertEqual(key(), key(edited="a/unused.h"))

    def test_follows_every_input(self):
        for name in FILES.keys() - {"a/unused.h"}:
            with self.subTest(name):
                self.assertNotEqual(key(), key(edited=name))
        self.assertNotEqual(key(), key(flags=["-DX"]))


if __name__ == "__main__":
    unittest.main()
