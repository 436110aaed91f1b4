"""The declarations of the public headers, as clang parses them."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Node = dict[str, Any]

FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXDestructorDecl"}
TEMPLATES = {"FunctionTemplateDecl", "ClassTemplateDecl", "TypeAliasTemplateDecl"}
OTHERS = {"CXXRecordDecl", "EnumDecl", "FieldDecl", "VarDecl", "TypeAliasDecl"}


@dataclass
class Declaration:
    name: str  # with its scopes
    is_public: bool  # neither private nor in a namespace `detail`
    is_documented: bool
    symbol: str | None  # of a function that the library must define


def children(node: Node, kind: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child.get("kind") == kind]


def is_lifetime_member(node: Node) -> bool:
    """Destructors, copies and moves mean what they always do."""
    parameters = [parameter["type"]["qualType"] for parameter in children(node, "ParmVarDecl")]
    return (
        node["kind"] == "CXXDestructorDecl"
        or node["name"] == "operator="
        or parameters in ([f"const {node['name']} &"], [f"{node['name']} &&"])
    )


def symbol_of(node: Node) -> str | None:
    is_inline = children(node, "CompoundStmt") or node.get("explicitlyDefaulted")
    if node["kind"] not in FUNCTIONS or is_inline or node.get("explicitlyDeleted"):
        return None
    return str(node["mangledName"]) if "mangledName" in node else None


def walk(scope: Node, prefix: str, is_public: bool, text: bytes) -> Iterator[Declaration]:
    is_open = scope.get("tagUsed") != "class"
    documented_name = None  # one comment serves the overloads that follow it
    for node in scope.get("inner", []):
        kind, name = node.get("kind"), node.get("name", "").partition("<")[0]
        if kind == "AccessSpecDecl":
            is_open = node["access"] == "public"
        elif kind in ("NamespaceDecl", "LinkageSpecDecl"):
            yield from walk(node, f"{prefix}{name}::", is_public and name != "detail", text)
        elif kind in FUNCTIONS | TEMPLATES | OTHERS and not node.get("isImplicit"):
            if kind == "CXXRecordDecl" and not node.get("completeDefinition"):
                continue
            before = text[: node["loc"].get("expansionLoc", node["loc"])["offset"]]
            inner = [c for c in node.get("inner", []) if c.get("kind") in FUNCTIONS | OTHERS]
            body = inner[0] if kind in TEMPLATES else node
            has_comment = children(node, "FullComment") or children(body, "FullComment")
            if has_comment or name != documented_name:
                documented_name = name if has_comment else None
            yield Declaration(
                name=prefix + name,
                is_public=is_public and is_open,
                is_documented=name == documented_name
                or before.rfind(b"///@{") > before.rfind(b"///@}")
                or is_lifetime_member(node),
                symbol=symbol_of(node),
            )
            if body["kind"] == "CXXRecordDecl":
                yield from walk(body, f"{prefix}{name}::", is_public and is_open, text)


def parse(clang: str, headers: list[Path], include_folders: list[Path]) -> list[Declaration]:
    """Preprocesses first, so that every place that clang names is an offset into one text."""
    command = [clang, "-std=c++20", "-x", "c++", "-w", "-"]
    source = "".join(f'#include "{header}"\n' for header in headers).encode()
    flags = [f"-I{folder}" for folder in include_folders]
    text = subprocess.check_output([*command, *flags, "-E", "-C", "-P"], input=source)
    dump = ["-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=einloom"]
    stream = subprocess.check_output([*command, *dump], input=text).decode()
    nodes = json.loads("[" + stream.replace("}\n{", "},{") + "]")
    return list(walk({"inner": nodes}, "", True, text))
