"""Finds the checkout's source files by language, and runs the pinned tools on them."""

import dataclasses
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LINTERS = Path(sys.prefix, "bin")

_SHELL_SHEBANG = re.compile(rb"#!.*\b(ba)?sh\b")


@dataclasses.dataclass
class Sources:
    """Paths relative to ROOT."""

    cpp: list[str] = dataclasses.field(default_factory=list)
    python: list[str] = dataclasses.field(default_factory=list)
    shell: list[str] = dataclasses.field(default_factory=list)
    starlark: list[str] = dataclasses.field(default_factory=list)


def _is_shell_script(path: Path) -> bool:
    with path.open("rb") as file:
        return _SHELL_SHEBANG.match(file.readline(200)) is not None


def find(paths: Sequence[str]) -> Sources:
    """Returns the files under `paths` (by default, everywhere) that git does not ignore."""
    wanted = [Path(path).resolve() for path in paths]
    for path in wanted:
        if not path.exists() or not path.is_relative_to(ROOT):
            raise SystemExit(f"{path} is no file or folder of {ROOT}")
    git = ["git", "--literal-pathspecs", "ls-files", "-z", "-co", "--exclude-standard", "--"]
    listing = subprocess.run([*git, *wanted], cwd=ROOT, stdout=subprocess.PIPE)
    if listing.returncode:
        raise SystemExit(f"git could not list the files of {ROOT}")

    sources = Sources()
    for name in sorted(set(os.fsdecode(listing.stdout).split("\0"))):
        path = ROOT / name
        if path.is_symlink() or not path.is_file():
            continue
        if path.suffix in (".cc", ".h", ".hpp", ".cu", ".cuh"):
            sources.cpp.append(name)
        elif path.suffix == ".py":
            sources.python.append(name)
        elif path.suffix in (".bazel", ".bzl", ".bzlmod") or path.name in ("BUILD", "WORKSPACE"):
            sources.starlark.append(name)
        elif path.suffix == ".sh" or (not path.suffix and _is_shell_script(path)):
            sources.shell.append(name)
    return sources


def environment(name: str) -> str:
    """Returns the prefix of the pinned environment `name`, installing it on first use."""
    return subprocess.check_output([ROOT / "tools/install_env", name], text=True).rstrip("\n")


def run(files: Sequence[str], tool: str, *flags: str) -> bool:
    """Returns whether `tool` succeeds on `files`, of which there may be none."""
    return not files or subprocess.run([LINTERS / tool, *flags, *files], cwd=ROOT).returncode == 0
