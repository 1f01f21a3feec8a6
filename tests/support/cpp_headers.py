"""Lists what the C++ client's headers declare in public, as clang reads them."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from support.server import BIN_DIR, ROOT

_FUNCTIONS = ("FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl")
_TEMPLATES = ("ClassTemplateDecl", "FunctionTemplateDecl", "TypeAliasTemplateDecl")


def _build_setting(name):
    cache = BIN_DIR.parent / "CMakeCache.txt"
    found = cache.exists() and re.search(rf"^{name}:\w+=(.+)$", cache.read_text(), re.MULTILINE)
    return found[1] if found else pytest.skip(f"the build has no {name}; ./dev test sets it")


def _syntax_trees():
    clang = _build_setting("SIDEWARP_HIP_COMPILER")
    abseil = Path(_build_setting("absl_DIR")).parents[2] / "include"
    command = [clang, "-std=c++20", "-fsyntax-only", "-Iclient/cpp", "-Icommon", "-isystem", abseil]
    command += ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=sidewarp"]
    command += ["-xc++", "client/cpp/sidewarp/client.h"]
    text = subprocess.check_output(command, cwd=ROOT, text=True)
    return json.loads("[" + text.replace("\n}\n{", "\n},\n{") + "]")


def _one_word(spelling):
    """A caller cannot tell a value from a reference to const."""
    spelling = re.sub(r"^const (.*) &$", r"\1", spelling.strip())
    return re.sub(r"(?<=\w) (?=\w)", "_", spelling).replace(" ", "")


def _type_of(node):
    return _one_word(node["type"]["qualType"])


def _children(node, *kinds):
    return [child for child in node.get("inner", []) if child.get("kind") in kinds]


def _public_members(record):
    access = "private" if record["tagUsed"] == "class" else "public"
    for member in record.get("inner", []):
        access = member.get("access", access)
        if access == "public" and not member.get("isImplicit"):
            yield member


def _calls_of(function):
    """One for each number of arguments that its defaults allow."""
    parameters = _children(function, "ParmVarDecl")
    types = list(map(_type_of, parameters))
    if function.get("explicitlyDeleted") or any("internal::" in each for each in types):
        return []
    spelling = function["type"]["qualType"]
    result = _one_word(spelling.partition("(")[0])
    qualifier = "const" if "const" in spelling.rpartition(")")[2] else ""
    qualifier += "static" if function.get("storageClass") == "static" else ""
    required = sum("init" not in each for each in parameters)
    counts = range(required, len(types) + 1)
    return [f"({','.join(types[:count])}){qualifier}:{result}" for count in counts]


def _declarations(scope, nodes):
    for node in nodes:
        kind, name = node.get("kind"), f"{scope}{node.get('name')}"
        if kind in _TEMPLATES:
            # Its parameters come first, and its instantiations after the declaration itself.
            declared = (each for each in node["inner"] if not each["kind"].endswith("ParmDecl"))
            yield from _declarations(scope, [next(declared)])
        elif kind == "CXXRecordDecl" and node.get("completeDefinition"):
            members = list(_public_members(node))
            fields = [each for each in members if each["kind"] == "FieldDecl"]
            # Initialisers rely on the order of fields, designated ones too.
            yield name, [f"{i}:{each['name']}:{_type_of(each)}" for i, each in enumerate(fields)]
            yield from _declarations(f"{name}::", members)
        elif kind == "EnumDecl":
            yield name, [each["name"] for each in _children(node, "EnumConstantDecl")]
        elif kind in _FUNCTIONS and (calls := _calls_of(node)):
            yield name, calls
        elif kind in ("TypeAliasDecl", "VarDecl"):
            yield name, [re.sub(r"\[\d+\]$", "[]", _type_of(node))]


def public_declarations():
    """Each name in namespace sidewarp, with its fields, enumerators, calls or type."""
    interface = defaultdict(list)
    for tree in _syntax_trees():
        if (tree["kind"], tree.get("name")) == ("NamespaceDecl", "sidewarp"):
            for name, parts in _declarations("", tree.get("inner", [])):
                interface[name] += parts
    return interface
