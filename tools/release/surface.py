"""Fails if the checkout lacks a target, header, declaration or flag that has been released.

released.txt lists those. It also has the checksums of programs that were written against a release,
which CI builds and runs, so that nobody mends a break by changing them.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.checks.sources import ROOT, environment
from tools.release.declarations import declared

RELEASED = ROOT / "tools/release/released.txt"
_PROGRAMS = ("examples/downstream", "tools/release")

# Attributes by name, for each of the checkout's targets by label.
Targets = dict[str, dict[str, Any]]


def _query(checkout: Path) -> Targets:
    query = ["query", "--noshow_progress", "--output=streamed_jsonproto", "//..."]
    targets = {}
    for line in subprocess.check_output([ROOT / "bazelw", *query], cwd=checkout).splitlines():
        rule = json.loads(line)["rule"]
        targets[rule["name"]] = {"kind": rule["ruleClass"], "inputs": rule.get("ruleInput", [])} | {
            attribute["name"]: attribute.get("stringListValue") or attribute.get("booleanValue")
            for attribute in rule["attribute"]
        }
    return targets


def _path(label: str) -> str:
    return label.replace(":", "/").lstrip("/")


def _closure(label: str, targets: Targets) -> set[str]:
    """Returns the labels of the checkout's targets and files that `label` is built from."""
    found, pending = set(), [label]
    while pending:
        if (label := pending.pop()) not in found and label.startswith("//"):
            found.add(label)
            pending += targets.get(label, {}).get("inputs", [])
    return found


def _flags(label: str, targets: Targets, checkout: Path) -> Iterator[str]:
    for source in _closure(label, targets):
        if source.endswith(".cc"):
            text = (checkout / _path(source)).read_text()
            for flag in re.findall(r"^ABSL_FLAG\([^,]+,\s*(\w+)", text, re.MULTILINE):
                yield f"flag {label} --{flag}"


def _declarations(headers: list[Path], checkout: Path) -> set[str]:
    includes = Path(environment("libraries"), "include")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "baton").symlink_to(checkout)
        folders = [folder, includes, includes / "torch/csrc/api/include"]
        clang = [f"{environment('compiler')}/bin/clang", *(f"-isystem{f}" for f in folders)]
        return declared(headers, clang)


def surface(checkout: Path) -> set[str]:
    """Returns a line for each thing in `checkout` that users' programs and scripts may rely on."""
    targets = _query(checkout)
    manual = "".join(page.read_text() for page in checkout.glob("docs/*.md"))
    lines, headers = set(), set()
    for label, target in targets.items():
        public = "//visibility:public" in (target.get("visibility") or [])
        example = label.startswith("//examples/") and target["kind"] == "cc_binary"
        if target.get("testonly") or not (public or (example and label in manual)):
            continue
        lines.add(f"target {label}")
        if target["kind"] == "cc_binary":
            lines.update(_flags(label, targets, checkout))
        for header in map(_path, target.get("hdrs") or []):
            if "/internal/" not in header:
                lines.add(f"header {label} baton/{header}")
                headers.add(checkout / header)
    for program in [path for folder in _PROGRAMS for path in checkout.glob(f"{folder}/*.cc")]:
        checksum = hashlib.sha256(program.read_bytes()).hexdigest()[:16]
        lines.add(f"program {program.relative_to(checkout)} {checksum}")
    return lines | _declarations(sorted(headers), checkout)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/check_release", description=__doc__)
    parser.add_argument("--record", metavar="CHECKOUT", help="add this release to released.txt")
    arguments = parser.parse_args()

    released = set(RELEASED.read_text().splitlines())
    if arguments.record:
        released |= surface(Path(arguments.record).resolve())
        RELEASED.write_text("".join(f"{line}\n" for line in sorted(released)))
        return 0
    missing = sorted(released - surface(ROOT))
    for line in missing:
        print(f"released, but gone or changed: {line}")
    print(f"{len(released) - len(missing)} of {len(released)} released lines hold.")
    return 1 if missing or not released else 0


if __name__ == "__main__":
    sys.exit(main())
