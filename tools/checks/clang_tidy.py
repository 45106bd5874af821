"""Runs clang-tidy in parallel, and remembers which inputs passed."""

import concurrent.futures
import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.checks import compile_commands
from tools.checks.compile_commands import Command
from tools.checks.sources import LINTERS, ROOT

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
_VIRTUAL_INCLUDE = re.compile(r"bazel-out/\S*?/_virtual_includes/[^/]+/baton/")

_PLUGIN_SOURCE = "tools/checks/skip_system_headers.cc"

# What can change the verdict on any file. The pins stand for the tools and the system headers.
_SHARED_INPUTS = (
    ".clang-tidy",
    "third_party/locks/compiler.txt",
    "third_party/locks/libraries.txt",
    "third_party/locks/lint.txt",
    "tools/checks/clang_tidy.py",
    _PLUGIN_SOURCE,
    "tools/precompiled/*.h",
)


def _own_inputs(command: Command) -> dict[str, str]:
    """Returns digests of the source and of every project header that it may include."""
    folders = []
    for flag, value in zip(command.flags, [*command.flags[1:], ""], strict=True):
        if flag in ("-iquote", "-isystem", "-I"):
            folders.append(value)
        elif flag.startswith("-I"):
            folders.append(flag.removeprefix("-I"))
    folders = [f for f in folders if not os.path.isabs(f) and "external" not in f.split("/")]

    digests: dict[str, str] = {}
    pending = [command.file]
    while pending:
        name = os.path.normpath(pending.pop())
        if name in digests or not os.path.isfile(f"{command.directory}/{name}"):
            continue
        text = (command.directory / name).read_bytes()
        digests[name] = hashlib.sha256(text).hexdigest()
        for header in map(os.fsdecode, _INCLUDE.findall(text)):
            pending += [os.path.join(f, header) for f in (os.path.dirname(name), *folders)]
    return digests


def cache_key(command: Command) -> str:
    """Returns a digest of all that the verdict depends on. The checkout's path is no part of it."""
    shared = [path.read_text() for glob in _SHARED_INPUTS for path in sorted(ROOT.glob(glob))]
    inputs = [shared, os.environ.get("LIBTORCH_ROOT"), command.flags, _own_inputs(command)]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def _build_plugin(cache: Path) -> Path:
    source = ROOT / _PLUGIN_SOURCE
    digest = hashlib.sha256(source.read_bytes() + bytes(LINTERS)).hexdigest()
    plugin = cache / f"{source.stem}-{digest[:12]}.so"
    if not plugin.exists():
        partial = plugin.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++20", "-shared", "-fPIC", "-isystem", f"{LINTERS.parent}/include"]
        subprocess.run([LINTERS / "clang++", *flags, source, "-o", partial], check=True)
        partial.rename(plugin)
    return plugin


def _check(command: Command, plugin: Path, passed: Path) -> bool:
    key = cache_key(command)
    if (passed / key).exists():
        return True
    tidy = [f"{LINTERS}/clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", command.file]
    # The compiler's folder locates the standard library. Its warnings are the build's business.
    flags = [*command.flags, "-w", "-fno-color-diagnostics"]
    database = [
        {
            "directory": str(command.directory),
            "file": command.file,
            "arguments": [command.compiler, *flags, "-c", command.file],
        }
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps(database))
        result = subprocess.run(
            [*tidy, f"--load={plugin}", "-p", folder],
            cwd=command.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    if result.returncode:
        output = _VIRTUAL_INCLUDE.sub("", result.stdout.replace(f"{command.directory}/", ""))
        print(f"{output}clang-tidy failed on {command.file}", flush=True)
        return False
    if cache_key(command) == key:  # Otherwise a file was edited meanwhile.
        (passed / key).touch()
    return True


def run(files: Sequence[str], cache: Path) -> bool:
    """Checks the .cc files among `files` and the headers that they include; prints the findings."""
    units = [file for file in files if file.endswith(".cc") and file != _PLUGIN_SOURCE]
    if not units:
        return True
    try:
        commands = compile_commands.query(units)
    except RuntimeError as error:
        print(error)
        return False
    for file in sorted(set(units) - {command.file for command in commands}):
        print(f"clang-tidy skips {file}, which //... does not compile")
    passed = cache / "clang-tidy"
    passed.mkdir(parents=True, exist_ok=True)
    plugin = _build_plugin(cache)
    with concurrent.futures.ThreadPoolExecutor(os.process_cpu_count()) as pool:
        verdicts = list(pool.map(lambda command: _check(command, plugin, passed), commands))
    return all(verdicts)
