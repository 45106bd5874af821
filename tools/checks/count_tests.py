"""Prints `N passed, N failed` for Bazel runs, given the files of their --build_event_json_file.

The events name the reports of that run alone, where bazel-testlogs also holds those of targets long
deleted. Exits with 1 if anything failed or nothing passed.
"""

import collections
import json
import sys
import urllib.parse
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree


def _outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def _count_cases(result: dict[str, Any]) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            path = urllib.parse.unquote(output["uri"].removeprefix("file://"))
            try:
                counts.update(map(_outcome, ElementTree.parse(path).iter("testcase")))
            except (OSError, ElementTree.ParseError):
                counts["failed"] += 1
    # A program can still crash after it has reported that all its cases passed.
    if result.get("status") != "PASSED":
        counts["failed"] = max(counts["failed"], 1)
    return counts


def count(events: Iterable[dict[str, Any]]) -> collections.Counter[str]:
    """Counts one run's test cases by outcome. A target that did not build is one failure."""
    counts: collections.Counter[str] = collections.Counter()
    broken = set()
    succeeded = False
    for event in events:
        target = event["id"].get("targetCompleted") or event["id"].get("targetConfigured")
        if "testResult" in event:
            counts += _count_cases(event["testResult"])
        elif "finished" in event:
            succeeded = event["finished"]["exitCode"]["name"] == "SUCCESS"
        elif target and "configured" not in event:
            incompatible = event.get("aborted", {}).get("reason") == "SKIPPED"
            if not incompatible and not event.get("completed", {}).get("success"):
                broken.add(target["label"])
    counts["failed"] += len(broken)
    if not succeeded:  # A BUILD file that does not parse names no target.
        counts["failed"] = max(counts["failed"], 1)
    return counts


def _read_events(path: Path) -> list[dict[str, Any]]:
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except (OSError, ValueError) as error:
        print(f"Cannot read Bazel's events in {path}: {error}", file=sys.stderr)
        return []


def main() -> int:
    counts: collections.Counter[str] = collections.Counter()
    for path in sys.argv[1:]:
        counts += count(_read_events(Path(path)))
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
