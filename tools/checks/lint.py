"""Checks the format of every source file, and runs each language's linters on it."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tools.checks import clang_tidy, sources
from tools.checks.sources import run


def _mypy(files: Sequence[str], cache: Path) -> bool:
    files = [file for file in files if not file.endswith("_test.py")]
    if not files:
        return True
    python = f"--python-executable={sources.environment('libraries')}/bin/python"
    return run(files, "mypy", "--no-error-summary", python, f"--cache-dir={cache}/mypy")


def _linters(found: sources.Sources, cache: Path) -> dict[str, Callable[[], bool]]:
    return {
        "clang-format": lambda: run(found.cpp, "clang-format", "--dry-run", "--Werror"),
        "buildifier": lambda: run(found.starlark, "buildifier", "--mode=check", "--lint=warn"),
        "shellcheck": lambda: run(found.shell, "shellcheck", "--external-sources"),
        "ruff-check": lambda: run(found.python, "ruff", "check", "--quiet", "--no-cache"),
        "ruff-format": lambda: run(found.python, "ruff", "format", "--check", "-q", "--no-cache"),
        "mypy": lambda: _mypy(found.python, cache),
        "clang-tidy": lambda: clang_tidy.run(found.cpp, cache),
    }


def main() -> int:
    cache = Path(os.environ["BATON_CACHE"], "lint")
    names = list(_linters(sources.Sources(), cache))
    parser = argparse.ArgumentParser(prog="tools/lint", description=__doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="default: the whole checkout")
    parser.add_argument("--only", action="append", choices=names, help="may be repeated")
    arguments = parser.parse_args()

    linters = _linters(sources.find(arguments.paths), cache)
    failed = []
    for name in arguments.only or names:
        start = time.monotonic()
        if not linters[name]():
            failed.append(name)
        verdict = "FAILED" if name in failed else "ok"
        print(f"{name}: {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
    if failed:
        print(f"Failed: {', '.join(failed)}. tools/format fixes what is only layout.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
