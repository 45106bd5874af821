"""Lists what C++ headers declare, as lines that a compatible change can only add to.

A function has a line for each number of arguments that it can be called with, so a new parameter
with a default keeps the old lines. A field's line has its position, since a struct may be
initialized in order. A class's pure virtual functions share one line, since a new one breaks every
subclass. Whatever is private, or in a namespace named `internal`, has no line.
"""

import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

Node = dict[str, Any]

_FUNCTIONS = ("FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl")
_TEMPLATES = ("FunctionTemplateDecl", "ClassTemplateDecl", "TypeAliasTemplateDecl")
_TYPED = ("TypeAliasDecl", "TypedefDecl", "VarDecl")
_NAMES = ("EnumConstantDecl", "ConceptDecl", "UsingDecl")


def _calls(function: Node, name: str) -> Iterator[str]:
    parameters = [node for node in function.get("inner", []) if node["kind"] == "ParmVarDecl"]
    types = [parameter["type"]["qualType"] for parameter in parameters]
    required = sum("init" not in parameter for parameter in parameters)
    result, _, qualifiers = function["type"]["qualType"].rpartition(f"({', '.join(types)})")
    const = " const" if qualifiers.startswith(" const") else ""
    for count in range(required, len(types) + 1):
        yield f"function {name}({', '.join(types[:count])}){const} -> {result.strip()}"
    if function.get("virtual"):
        yield f"virtual {name}({', '.join(types)}){const}"
    if function["kind"] == "CXXMethodDecl" and function.get("storageClass") == "static":
        yield f"static {name}"


def _members(record: Node, name: str) -> Iterator[str]:
    access = "private" if record["tagUsed"] == "class" else "public"
    for base in record.get("bases", []):
        if base["access"] == "public" and "internal::" not in base["type"]["qualType"]:
            yield f"base {name} {base['type']['qualType']}"
    if pure := sorted(member["name"] for member in record.get("inner", []) if member.get("pure")):
        yield f"pure {name} {' '.join(pure)}"
    position = 0
    for member in record.get("inner", []):
        if member["kind"] == "AccessSpecDecl":
            access = member["access"]
        elif access != "private" and member["kind"] == "FieldDecl":
            position += 1
            yield f"field {name}::{member['name']} #{position} {member['type']['qualType']}"
        elif access != "private":
            yield from _lines(member, f"{name}::")


def _lines(node: Node, scope: str) -> Iterator[str]:
    kind, name = node["kind"], scope + node.get("name", "")
    children = node.get("inner", [])
    # A member that is defined outside its class has a parent, and has been listed there.
    if node.get("isImplicit") or node.get("explicitlyDeleted") or "parentDeclContextId" in node:
        return
    if kind == "NamespaceDecl" and node.get("name") not in (None, "internal"):
        for child in children:
            yield from _lines(child, f"{name}::")
    elif kind in _TEMPLATES:
        # The template's pattern has its name, and comes before its instantiations.
        yield from _lines(next(c for c in children if c.get("name") == node["name"]), scope)
    elif kind == "CXXRecordDecl" and node.get("completeDefinition"):
        yield f"name {name}"
        yield from _members(node, name)
    elif kind == "EnumDecl":
        yield f"name {name}"
        for child in children:
            yield from _lines(child, f"{name}::")
    elif kind in _FUNCTIONS:
        yield from _calls(node, name)
    elif kind in _TYPED:
        yield f"name {name} {node['type']['qualType']}"
    elif kind in _NAMES:
        yield f"name {name}"


def declared(headers: Sequence[Path], compiler: Sequence[str]) -> set[str]:
    """Returns the lines for what `headers` themselves declare in namespace `baton`.

    `compiler` is Clang with its include flags.
    """
    dump = ["-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=baton"]
    source = "".join(f'#include "{header}"\n' for header in headers)
    command = [*compiler, "-std=c++20", *dump, "-x", "c++", "-"]
    output = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True)

    wanted = {header.resolve() for header in headers}
    lines: set[str] = set()
    # Clang prints one object for each `namespace baton` block.
    for text in re.split(r"(?<=\n}\n)", output.stdout)[:-1]:
        block = json.loads(text)
        if block["kind"] == "NamespaceDecl" and Path(block["loc"]["file"]).resolve() in wanted:
            lines.update(_lines(block, ""))
    return lines
