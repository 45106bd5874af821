"""Formats C++, Starlark and Python in place."""

import argparse
import sys

from tools.checks import sources


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/format", description=__doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="default: the whole checkout")
    found = sources.find(parser.parse_args().paths)
    succeeded = [
        sources.run(found.cpp, "clang-format", "-i"),
        sources.run(found.starlark, "buildifier"),
        sources.run(found.python, "ruff", "check", "--select=I", "--fix", "--quiet", "--no-cache"),
        sources.run(found.python, "ruff", "format", "--quiet", "--no-cache"),
    ]
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
