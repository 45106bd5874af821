"""Writes compile_commands.json, for clangd and other editors' tools."""

import argparse
import contextlib
import dataclasses
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.checks import sources
from tools.checks.sources import ROOT


@dataclasses.dataclass(frozen=True)
class Command:
    """How Bazel compiles `file`. Relative paths resolve against `directory`."""

    directory: Path
    file: str
    compiler: str
    flags: list[str]


def without(flags: Sequence[str], *unwanted: str) -> list[str]:
    """Returns `flags` less each of `unwanted` and the value that follows it."""
    kept = []
    remaining = iter(flags)
    for flag in remaining:
        if flag in unwanted:
            next(remaining)
        else:
            kept.append(flag)
    return kept


def _packages(files: Sequence[str]) -> list[str]:
    ignored = (ROOT / ".bazelignore").read_text().split()
    packages = set()
    for file in map(Path, files):
        if not any(file.is_relative_to(folder) for folder in ignored):
            folder = next(f for f in file.parents if (ROOT / f / "BUILD.bazel").exists())
            packages.add("//" + "/".join(folder.parts) + ":all")
    return sorted(packages)


def _bazel(*arguments: str) -> str:
    result = subprocess.run([ROOT / "bazelw", *arguments], cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{result.stderr}bazel {arguments[0]} failed")
    return result.stdout


def _mirror(execution_root: Path) -> Path:
    """Returns a folder laid out like the execution root, which every build empties and refills."""
    output_base = execution_root.parents[1]
    mirror = output_base / "compile_commands_root"
    mirror.mkdir(exist_ok=True)
    links = {path.name: path for path in ROOT.iterdir() if not path.name.startswith("bazel-")}
    links |= {"bazel-out": execution_root / "bazel-out", "external": output_base / "external"}
    for name, target in links.items():
        with contextlib.suppress(FileExistsError):
            (mirror / name).symlink_to(target)
    return mirror


def query(files: Sequence[str]) -> list[Command]:
    """Returns the commands of those `files` that `bazel build //...` compiles.

    Builds the headers that they need, precompiled ones included, and nothing else.

    Raises:
      RuntimeError: with Bazel's output, if it fails.
    """
    packages = _packages(files)
    if not packages:
        return []
    with tempfile.NamedTemporaryFile("r") as log:
        headers_only = "--output_groups=compilation_prerequisites_INTERNAL_"
        _bazel("build", headers_only, f"--build_event_json_file={log.name}", *packages)
        events = [json.loads(line) for line in log]
    # Unlike a wildcard in a query, these leave out targets that are manual or incompatible.
    labels = [event["id"]["targetCompleted"]["label"] for event in events if "completed" in event]
    if not labels:
        return []
    workspace = next(event["workspaceInfo"] for event in events if "workspaceInfo" in event)
    directory = _mirror(Path(workspace["localExecRoot"]))

    targets = " ".join(f'"{label}"' for label in labels)
    expression = f"mnemonic(CppCompile, set({targets}))"
    graph = json.loads(_bazel("aquery", "--output=jsonproto", "--noinclude_artifacts", expression))
    commands: dict[str, Command] = {}
    for action in graph.get("actions", []):
        compiler, *flags = action["arguments"]
        file = flags[flags.index("-c") + 1]
        flags = [flag for flag in without(flags, "-c", "-o", "-MF") if flag != "-MD"]
        commands.setdefault(file, Command(directory, file, compiler, flags))
    return [commands[file] for file in files if file in commands]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compile_commands", description=__doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="default: the whole checkout")
    try:
        commands = query(sources.find(parser.parse_args().paths).cpp)
    except RuntimeError as error:
        raise SystemExit(error) from None
    entries = []
    for command in commands:
        # An editor precompiles headers itself, and its Clang may not be able to read ours.
        flags = without(command.flags, "-include-pch", "-Xclang")
        file = str(ROOT / command.file)
        arguments = [command.compiler, *flags, "-c", file]
        entries.append({"directory": str(command.directory), "file": file, "arguments": arguments})
    output = ROOT / "compile_commands.json"
    output.write_text(json.dumps(entries, indent=1) + "\n")
    print(f"Wrote {len(entries)} commands to {output}")


if __name__ == "__main__":
    main()
