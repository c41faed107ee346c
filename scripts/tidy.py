"""Runs clang-tidy on the built sources of lib/, tools/ and test/, and remembers which were clean.

A source is checked again when the tool, its configuration, the compile command or the
content of a file that it includes has changed. The checkout's place does not matter.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gdn-tidy"


@dataclass(frozen=True)
class Source:
    path: Path
    command: str
    #: The source itself and all that it includes.
    inputs: list[Path]


def read_inputs() -> dict[str, list[Path]]:
    """What ninja saw the compiler read, for each object file."""
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True)
    inputs = {}
    for record in listing.strip().split("\n\n"):
        heading, *paths = record.splitlines()
        inputs[heading.partition(": #deps")[0]] = [BUILD / path.strip() for path in paths]
    return inputs


def find_sources() -> list[Source]:
    inputs = read_inputs()
    sources = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if any(path.is_relative_to(ROOT / folder) for folder in ("lib", "tools", "test")):
            words = shlex.split(entry["command"])
            output = words[words.index("-o") + 1]
            sources.append(Source(path, entry["command"], inputs.get(output, [])))
    return sources


@functools.cache
def hash_file(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def make_key(source: Source, version: str) -> str:
    key = hashlib.sha256((version + source.command.replace(str(ROOT), "")).encode())
    for path in (ROOT / ".clang-tidy", *source.inputs):
        # A precompiled header holds paths and times, and only system headers.
        if path.suffix not in (".pch", ".hxx"):
            key.update(hash_file(path))
    return key.hexdigest()


def check(source: Source, tool: str, version: str) -> str:
    """Returns "cached", "clean" or "failed"."""
    stamp = CACHE / make_key(source, version) if source.inputs else None
    if stamp and stamp.exists():
        return "cached"
    run = subprocess.run(
        [tool, "-p", BUILD, "--quiet", source.path], capture_output=True, text=True, check=False
    )
    if run.returncode != 0:
        print(f"{source.path.relative_to(ROOT)}:\n{run.stdout}{run.stderr}", flush=True)
        return "failed"
    if stamp:
        stamp.touch()
    return "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", default="clang-tidy-22", metavar="PROGRAM")
    parser.add_argument("paths", nargs="*", type=Path, help="only the sources under these")
    options = parser.parse_args()

    sources = [
        source
        for source in find_sources()
        if any(source.path.is_relative_to(path.resolve()) for path in options.paths or [ROOT])
    ]
    if not sources:
        parser.error("the build has no such source")
    version = subprocess.check_output([options.clang_tidy, "--version"], text=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(lambda s: check(s, options.clang_tidy, version), sources))
    print(", ".join(f"{outcomes.count(word)} {word}" for word in ("cached", "clean", "failed")))
    return 1 if "failed" in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
