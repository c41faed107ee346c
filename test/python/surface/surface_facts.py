"""Reads the public surface off the headers, the package and the dialects.

Each function gives facts, one a line. A fact holds all that a user can depend on, such as the
position of a field, so a compatible change only adds facts, and any other takes one away.
"""

import dataclasses
import inspect
import json
import re
import subprocess
import types
from pathlib import Path

from harness import BUILD, ROOT


def read_output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def read_setting(name):
    return re.search(f"^{name}:.*?=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def get_llvm_prefix():
    return Path(read_setting("MLIR_DIR")).parents[2]


def read_sources(*folders, suffixes=(".h", ".cpp", ".py")):
    paths = sorted(path for folder in folders for path in (ROOT / folder).rglob("*"))
    return [path.read_text() for path in paths if path.suffix in suffixes]


# C++


@dataclasses.dataclass
class Scope:
    name: str
    kind: str
    is_public: bool = True
    #: The value of the next enumerator, or the position of the next field.
    count: int = 0

    def describe(self, member):
        if self.kind == "enum":
            name, _, value = member.partition(" = ")
            self.count = int(value, 0) + 1 if value else self.count + 1
            return f"{name} = {self.count - 1}"
        # Parentheses within a type or an initializer make no function.
        declarator = re.sub("<[^=]*>", "", member.partition(" = ")[0])
        if self.kind != "namespace" and not re.search(
            r"\(|^(struct|class|enum|using) ", declarator
        ):
            self.count += 1
            return f"field {self.count}, {member}"
        return member


def list_declarations():
    """From Clang's own printing of the installed headers, which has one declaration a line."""
    headers = "".join(f'#include "{path}"\n' for path in sorted(ROOT.glob("include/gdn/*.h")))
    clang = [get_llvm_prefix() / "bin/clang++", "-xc++", "-", "-std=c++17"]
    clang += [f"-I{ROOT}/include", f"-I{BUILD}/include"]
    clang += ["-idirafter", read_setting("DLPACK_INCLUDE_DIR")]
    macros = re.findall(r"#define (GDN_\w+)", read_output(*clang, "-E", "-dM", input=headers))
    yield from (f"macro {name}" for name in sorted(macros) if not name.endswith("_H"))

    printing = ["-fsyntax-only", "-Xclang", "-ast-print", "-Xclang", "-ast-dump-filter=gdn"]
    text = read_output(*clang, *printing, input=headers)
    scopes = []
    for line in re.sub(r"__attribute__\(\(.*?\)\)\) ", "", text).splitlines():
        line = line.strip().rstrip(",;")
        if line.endswith("}") and "{" not in line:
            scopes.pop()
        elif line in ("public:", "protected:", "private:"):
            scopes[-1].is_public = line != "private:"
        elif scopes or line.startswith("namespace"):
            declaration = line.removesuffix(" {")
            if scopes and line != "class Impl" and all(scope.is_public for scope in scopes):
                # A constructor's initializers are part of its body.
                member = scopes[-1].describe(re.sub(r"\) : .*", ")", declaration))
                yield f"{'::'.join(scope.name for scope in scopes)}: {member}"
            if declaration != line:
                opened = re.match(r"(namespace|enum|struct|class)(?: class)? ([\w:]+)", line)
                kind, name = opened.groups() if opened else ("body", "")
                scopes.append(Scope(name, kind, is_public=kind not in ("class", "body")))


# Python

#: The attributes that the manual shows, by the start of their class's name. No other is public.
SHOWN = {
    "CacheInfo": ("compiles", "disk_hits", "memory_hits"),
    "Context": ("cu_seqlens", "num_tokens", "token_indices"),
    "Partition": ("fragments", "loads", "segment", "token_counts", "token_indices"),
    "Program": ("__call__", "cost", "inputs", "results"),
    "RecomputeHandle": ("clear",),
    "TensorSpec": ("dtype", "is_in_place", "is_scalar", "name", "shape"),
}
#: Only the package makes these.
NOT_CONSTRUCTED = ("CacheInfo", "Partition", "Program", "Saved", "TensorSpec")


def list_parameters(name, function, skip=0):
    """The required ones stand together, so that one more of them is no mere addition."""
    required, optional = [], []
    for position, p in enumerate([*inspect.signature(function).parameters.values()][skip:], 1):
        text = str(p.replace(annotation=p.empty))
        if p.kind is p.KEYWORD_ONLY:
            text = f"keyword {text}"
        elif p.kind is p.POSITIONAL_ONLY:
            text = f"position {position} only, {text}"
        elif p.kind is not p.VAR_KEYWORD and p.default is not p.empty:
            text = f"parameter {position}, {text}"
        is_optional = p.default is not p.empty or p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        (optional if is_optional else required).append(text)
    yield f"{name}({', '.join(required)})"
    yield from (f"{name}: {text}" for text in optional)


def list_attributes(name, kind):
    present = {member for base in kind.__mro__ for member in inspect.get_annotations(base)}
    present |= set(re.findall(r"self\.(\w+) =", inspect.getsource(kind)))
    shown = (m for start, ms in SHOWN.items() if kind.__name__.startswith(start) for m in ms)
    for member in shown:
        if inspect.isfunction(method := getattr(kind, member, None)):
            yield from list_parameters(f"{name}.{member}", method, skip=1)
        elif member in present or hasattr(kind, member):
            yield f"{name}.{member}"


def list_python_names(module):
    for member in sorted(module.__all__):
        name, value = f"{module.__name__}.{member}", getattr(module, member)
        if isinstance(value, types.ModuleType):
            yield from list_python_names(value)
        elif isinstance(value, type):
            is_opaque = member.startswith(NOT_CONSTRUCTED)
            yield from [name] if is_opaque else list_parameters(name, value)
            yield from list_attributes(name, value)
        elif callable(value):
            yield from list_parameters(name, value)
        else:
            yield name


# The environment


def list_variables():
    """Ours, which start with GDN_, in the files that read the environment."""
    readers = re.compile(r"getenv|GetEnv|getVariable|os\.environ")
    sources = filter(readers.search, read_sources("lib", "python"))
    return sorted({name for text in sources for name in re.findall(r'"(GDN_[A-Z_]+)"', text)})


# JSON

JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", type(None): "null"}


def list_keys(value, path):
    """The path and the type of each value."""
    if value == {}:
        yield f"{path}: object"
    elif isinstance(value, dict):
        for key, item in sorted(value.items()):
            # These are keyed by data, and not by names of ours.
            key = "*" if path.endswith(("_by_width", "versions")) else key
            yield from list_keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"{path}: list"
        for item in value:
            yield from list_keys(item, f"{path}[]")
    else:
        yield f"{path}: {JSON_TYPES[type(value)]}"


# IR


def list_syntax():
    """Each fact comes with a pattern that finds a use of it in printed IR."""
    for dialect in ("Gdn", "Tile"):
        tblgen = [get_llvm_prefix() / "bin/llvm-tblgen", "--dump-json", f"-I{ROOT}/include"]
        tblgen += [f"-I{get_llvm_prefix()}/include"]
        source = ROOT / f"include/gdn/Dialect/{dialect}/IR/{dialect}Ops.td"
        yield from list_definitions(json.loads(read_output(*tblgen, source)), dialect)
    # Those that no description names are the passes' notes to each other, as these are.
    generated = ("tile.idle", "tile.blocks", "tile.distinct", "tile.fuse")
    headers, descriptions = ("".join(read_sources("include", suffixes=[s])) for s in (".h", ".td"))
    for name in re.findall(r'Attr = "((?:gdn|tile)\.\w+)"', headers):
        if f"`{name}" in descriptions and name not in generated:
            yield name, re.escape(name) + r"\b"


def list_definitions(records, dialect):
    def find(kind):
        return [records[n] for n in records["!instanceof"][kind] if n.startswith(f"{dialect}_")]

    for op in find("Op"):
        name = f"{dialect.lower()}.{op['opName']}"
        yield name, rf"{name}\b"
        for constraint, argument in op["arguments"]["args"]:
            record = records[constraint["def"]]
            record = records[record["constraint"]["def"]] if "constraint" in record else record
            is_optional = "Optional" in record["!superclasses"] or record.get("isOptional")
            if is_optional and argument not in ("arg_attrs", "res_attrs"):
                yield f"{name}: {argument}", rf"{name}\b.*\b{argument}\b"
    for attribute in find("AttrDef"):
        name = f"#{dialect.lower()}.{attribute['mnemonic']}"
        yield name, f"{name}<"
        # The first is a case of an enum, and has no keyword.
        for _, parameter in attribute["parameters"]["args"][1:]:
            yield f"{name}: {parameter}", rf"{name}<[^>]*\b{parameter} ="
    for enum in find("EnumInfo"):
        for case in (records[case["def"]]["str"] for case in enum["enumerants"]):
            yield f"{enum['className']}: {case}", rf"[ <]{case}[ ,>]"
