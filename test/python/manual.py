"""Reads the manual's pages, and runs their examples as they are printed.

Each example stands alone: it gets a new process, in a new folder that looks like the checkout.

| Fence                  | Is                                                                    |
|------------------------|-----------------------------------------------------------------------|
| sh, python, cpp, mlir  | An example: commands, or a whole program                              |
| output                 | What the example before it prints. `...` stands for anything          |
| text                   | No example: a formula or a diagram                                    |
| KIND file=NAME         | A file for the page's later examples                                  |
| KIND status=N          | An example that must fail. Its output includes the standard error     |
| KIND skip="reason"     | An example that no test can run                                       |
| sh quick="ARGUMENTS"   | A slow command. It also gets these, unless `--sweeps` runs it         |

An example whose first line is the comment "Needs a GPU." runs only where there is one.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from harness import BUILD, ROOT, TOOLS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
#: The file that each kind of example is saved as, and the commands that run it.
COMMANDS = {
    "sh": ("example.sh", "source ./example.sh"),
    "python": ("example.py", "python example.py"),
    "cpp": (
        "example.cpp",
        "c++ -std=c++17 -Wall -Werror example.cpp -Iinclude -Lbuild/lib -lgdn -o example\n"
        "LD_LIBRARY_PATH=build/lib ./example",
    ),
    "mlir": ("example.mlir", "gdn run example.mlir --device cpu --random --seq-lens 70,70"),
}
LINKED = (".venv", "benchmarks", "build", "docs", "examples", "include", "test")
#: Those that an example may call, and whether each would write to the checkout's dist/.
SCRIPTS = {"bundle.sh": True, "demo.sh": False, "wheel.sh": True}


class PageError(Exception):
    """A page breaks the rules above, or an example does not do what its page says."""


@dataclass
class Example:
    name: str
    kind: str
    code: str
    files: dict[str, str] = field(default_factory=dict)
    status: int = 0
    skip: str | None = None
    quick: str | None = None
    output: str | None = None


def get_prose(text):
    return FENCE.sub("", text)


def find_examples(name, text):
    prose = get_prose(text)
    if "```" in prose or "~~~" in prose:
        raise PageError(f"{name}: a fence is not closed, or not made of three backticks")
    if indented := re.search(r"\n\n {4,}(\S.*)", prose):
        raise PageError(f"{name}: this needs a fence: {indented[1]}")

    examples, files, last = [], {}, None
    for fence in FENCE.finditer(text):
        line = text.count("\n", 0, fence.start()) + 1
        place, code = f"{name}:{line}", re.sub(f"(?m)^{fence[1]}", "", fence[3])
        kind, *words = shlex.split(fence[2]) or [""]
        options = dict(word.partition("=")[::2] for word in words)
        previous, last = last, None
        if not all(options.values()):
            raise PageError(f"{place}: an option has no value")
        if options.keys() == {"file"}:
            if f"`{options['file']}`" not in prose:
                raise PageError(f"{place}: the reader is not told the name {options['file']}")
            files = files | {options["file"]: code}
        elif kind == "output" and not options:
            if previous is None or previous.skip:
                raise PageError(f"{place}: no example that runs comes just before this output")
            previous.output = code
        elif kind in COMMANDS and options.keys() <= {"status", "skip", "quick"}:
            # The shell would go on after a failure to the left of it.
            if kind == "sh" and " && " in code and "skip" not in options:
                raise PageError(f"{place}: write one command a line, with no &&")
            if "quick" in options and (kind != "sh" or code.count("\n") != 1):
                raise PageError(f"{place}: only a single command can be given further arguments")
            status = int(options.pop("status", 0))
            last = Example(place, kind, code, files, status, **options)
            examples.append(last)
        elif kind != "text" or options:
            raise PageError(f"{place}: unknown fence '{fence[2]}'")

    for file in files:
        if not any(uses(example, file) for example in examples if not example.skip):
            raise PageError(f"{name}: no example that runs uses {file}")
    return examples


def uses(example, file, through=()):
    """Directly, or through another file. CMake finds its list without being told."""
    if file not in example.files or file in through:
        return False
    word = "cmake" if Path(file).name == "CMakeLists.txt" else Path(file).name
    return word in example.code or any(
        word in code and uses(example, other, (*through, file))
        for other, code in example.files.items()
    )


def find_broken_links(page):
    prose = re.sub("`[^`]*`", "", get_prose(page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            yield f"{path}#{anchor}"


def find_missing_files(page):
    """Those that the prose names by their path in the checkout."""
    folders = "benchmarks|cmake|docs|examples|include|lib|python|scripts|templates|test|tools"
    for path in re.findall(rf"`((?:{folders})/[\w./*-]*)[` ]", get_prose(page.read_text())):
        if not any(ROOT.glob(path)):
            yield path


def find_anchors(page):
    headings = re.findall("^#+ (.*)", get_prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_compiler():
    """The build's, since a machine that has Clang need not have a `c++`."""
    for found in BUILD.glob("CMakeFiles/*/CMakeCXXCompiler.cmake"):
        return re.search(r'CMAKE_CXX_COMPILER "(.*)"', found.read_text())[1]
    return shutil.which("c++")


def write_script(path, command):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)


def imitate_checkout(folder, env):
    """Gives the environment in which commands find the tools, and change nothing outside."""
    for name in LINKED:
        (folder / name).symlink_to(ROOT / name)
    # Through a link, a script would take this folder for a checkout and configure it.
    for name, packs in SCRIPTS.items():
        output = ["--output", folder / "dist"] if packs else []
        write_script(folder / "scripts" / name, [ROOT / "scripts" / name, *output])

    commands = folder / ".bin"
    offline = ["PIP_NO_INDEX=1", "PIP_NO_DEPS=1", f"PIP_TARGET={folder / '.packages'}"]
    write_script(commands / "pip", ["env", *offline, sys.executable, "-m", "pip"])
    compiler = find_compiler()
    write_script(commands / "c++", [compiler])
    path = os.pathsep.join(map(str, [commands, TOOLS, Path(sys.executable).parent, env["PATH"]]))
    return env | {"PATH": path, "CXX": compiler, "HF_HUB_OFFLINE": "1"}


def skip_if_it_cannot_run(example):
    if example.skip:
        pytest.skip(f"{example.name}: {example.skip}")
    if re.match(r"(#|//) Needs a GPU\.", example.code) and not torch.cuda.is_available():
        pytest.skip(f"{example.name} needs a GPU")
    builds = re.search(r"scripts/\w+\.sh|cmake --install|build/(unit|lib/\w+/)", example.code)
    if builds and not (BUILD / "build.ninja").exists():
        pytest.skip(f"{example.name} needs a configured build/")


def run(example, folder, env):
    skip_if_it_cannot_run(example)
    env = imitate_checkout(folder, env)
    file, commands = COMMANDS[example.kind]
    if example.kind == "mlir" and "tile.kernel" not in example.code:
        commands += " --check"
    for name, code in (example.files | {file: example.code}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(code)

    shell = ["bash", "-euo", "pipefail", "-c", commands]
    process = subprocess.run(
        shell, cwd=folder, env=env, input="", capture_output=True, text=True, timeout=1800
    )
    both = process.stdout + process.stderr
    if process.returncode != example.status:
        raise PageError(f"{example.name} ended with status {process.returncode}:\n{both}")
    printed = both if example.status else process.stdout
    matches = doctest.OutputChecker().check_output
    if example.output is not None and not matches(example.output, printed, doctest.ELLIPSIS):
        raise PageError(f"{example.name} shows\n{example.output}\nbut printed\n{printed}")
