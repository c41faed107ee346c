"""The public surface is what records/ says. `--record-surface` rewrites those files."""

import hashlib
import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import surface_facts
import tomllib
import torch
from harness import ROOT, TOOLS
from model_configs import QWEN35, write_config
from programs import F32, conv_inputs, conv_ir, without
from surface_facts import list_keys, read_output

import gdnjit

HERE = Path(__file__).parent
FROZEN = HERE / "frozen"
MEGATRON = ROOT / ".venv/megatron"
COMMAND = ".venv/bin/python -m pytest test/python/surface --record-surface"
INPUTS = without(conv_inputs(F32, (5,), channels=16), "initial_state")
PROGRAM = conv_ir(INPUTS, final_state=False)


def find_problem(name, recorded, facts):
    lost = [f"  - {fact}" for fact in recorded if fact not in facts]
    new = [f"  + {fact}" for fact in facts if fact not in recorded]
    if lost:
        return "\n".join(
            [f"This breaks users: {name} promises what is gone or changed.", *lost, *new]
        )
    if new:
        advice = f"If it is to be public for good, record it:\n  {COMMAND}"
        return "\n".join([f"This is not yet in {name}.", *new, advice])
    return None


@pytest.fixture
def check(request):
    """Compares facts with the record that has the name of the test."""
    path = HERE / "records" / f"{request.node.name.removeprefix('test_')}.txt"

    def compare(facts):
        facts = list(dict.fromkeys(facts))
        if request.config.getoption("record_surface"):
            path.write_text("".join(f"{fact}\n" for fact in facts))
        if problem := find_problem(path.relative_to(ROOT), path.read_text().splitlines(), facts):
            pytest.fail(problem, pytrace=False)

    return compare


def test_a_record_tells_breaks_from_additions():
    def record(function):
        return list(surface_facts.list_parameters("f", function))

    old = record(lambda a, b=1: 0)
    assert find_problem("it", old, old) is None
    for grown in (lambda a, b=1, c=2: 0, lambda a, b=1, *, c=2: 0):
        assert "is not yet in" in find_problem("it", old, record(grown))
    for broken in (lambda a: 0, lambda a, b=2: 0, lambda a, c=2, b=1: 0, lambda a, b=1, *, c: 0):
        assert "breaks users" in find_problem("it", old, record(broken))


def test_cpp(check):
    check(surface_facts.list_declarations())


def test_python(check):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    cost = gdnjit.compile(PROGRAM, device="cpu").cost(**INPUTS)
    check(
        [
            *(f"command {name}" for name in project["scripts"]),
            *(
                f"{group} {name}"
                for group, names in project["entry-points"].items()
                for name in names
            ),
            *(f"extra {name}" for name in project.get("optional-dependencies", ())),
            *surface_facts.list_python_names(gdnjit),
            *surface_facts.list_python_names(importlib.import_module("gdnjit.training")),
            *list_keys(cost, "gdnjit.Program.cost()"),
        ]
    )


@pytest.mark.skipif(not MEGATRON.exists(), reason="scripts/test.sh installs megatron-core")
def test_megatron(check):
    code = f"""if True:
        import sys, typing, typing_extensions
        sys.path += {[str(path) for path in (HERE, HERE.parent, MEGATRON)]}
        vars(typing).setdefault("override", typing_extensions.override)
        import gdnjit.megatron, surface_facts
        print(*surface_facts.list_python_names(gdnjit.megatron), sep="\\n")
    """
    check(read_output(sys.executable, "-W", "ignore", "-c", code).splitlines())


def test_environment(check):
    check(surface_facts.list_variables())


def test_flags(check, gdn):
    def list_flags():
        overview = gdn("--help").stdout
        yield from (f"gdn {flag}" for flag in re.findall(r"--\w+", overview.split("\n\n")[0]))
        for command in re.findall(r"^  (\w+)  +\w", overview, re.MULTILINE):
            usage, options = gdn(command, "--help").stdout.split("\nOptions:")
            yield from (f"gdn {command} {a}" for a in re.findall(r"^  (\w+)  +\w", usage, re.M))
            for flags, value in re.findall(r"^  (-\w \[ \S+ \]|--\S+)( [A-Z])?", options, re.M):
                for flag in re.findall(r"-[\w-]+", flags):
                    yield f"gdn {command} {flag}{' VALUE' if value else ''}"

        # The other flags of gdn-opt are MLIR's.
        own = read_output(TOOLS / "gdn-opt", "--help").split("\ngdn-opt options:\n")[1]
        for flag, value, case in re.findall(r"^  (-[\w-]+)([= ]<)?|^    =(\w+)", own, re.M):
            if flag:
                last = flag
            yield f"gdn-opt {last}{' VALUE' if value else f'={case}' if case else ''}"
        # Passes are not public, but the users' pages show these two as flags that print a report.
        passes = read_output(TOOLS / "gdn-opt", "--list-passes").split()
        reports = ("--gdn-print-flops", "--tile-print-launch-plan")
        yield from (f"gdn-opt {flag}" for flag in reports if flag in passes)
        refusal = gdn("cache", "warm", gdn.write_program(PROGRAM), "--target=none", status=2).stderr
        yield from (f"target {name}" for name in re.findall(r"cpu(?::MODEL)?|sm_\w+", refusal))

    check(list_flags())


def damage_a_new_cache(gdn):
    """Gives the JSON of warming it."""
    gdn.env["GDN_CACHE_DIR"] = str(gdn.folder / "cache")
    warmed = gdn.json("cache", "warm", gdn.write_program(PROGRAM), "--target", "cpu")
    (entry,) = gdn.json("cache", "list")["entries"]
    Path(entry["path"]).write_bytes(b"damaged")
    return warmed


def test_exit_statuses(check, gdn):
    damage_a_new_cache(gdn)
    gdn.write_inputs(INPUTS | {"x": INPUTS["x"] * torch.nan})
    (gdn.folder / "bad.mlir").write_text("func.func @")
    write_config(gdn, {"model_type": "none"})
    commands = {
        "gdn cache verify": "a damaged entry",
        "gdn --version": "success",
        "gdn run program.mlir --device cpu --random --seq-lens 5 --check": "a passed check",
        "gdn run program.mlir --device cpu --inputs in.safetensors --check": "a failed check",
        "gdn": "no command",
        "gdn run --none": "an unknown flag",
        "gdn run none.mlir --random": "a missing file",
        "gdn run bad.mlir --device cpu --random": "malformed IR",
        "gdn flops config.json --seq-lens 5": "an unknown model",
        "gdn-opt program.mlir": "success",
        "gdn-opt --none": "an unknown flag",
        "gdn-opt bad.mlir": "malformed IR",
    }

    def find_status(tool, *words):
        options = {"cwd": gdn.folder, "env": gdn.env, "capture_output": True}
        return subprocess.run([TOOLS / tool, *words], **options).returncode

    check(f"{find_status(*line.split())} for {case}: {line}" for line, case in commands.items())


def test_json(check, gdn):
    run = [gdn.write_program(PROGRAM), "--random", "--seq-lens", "5", "--device"]
    flops = ["flops", write_config(gdn, QWEN35), "--seq-lens", "40", "--images", "16x16"]
    outputs = {
        "run": gdn.json("run", *run, "cpu", "--check"),
        "run on an emulator": gdn.json("run", *run, "emu:sm_80"),
        "bench": gdn.json("bench", *run, "cpu", "--repeats", 1),
        "flops": gdn.json(*flops, "--step-time", 1, "--gpu", "H100"),
        "cache warm": damage_a_new_cache(gdn),
        "cache list": gdn.json("cache", "list"),
        "cache verify": gdn.json("cache", "verify", status=1),
        "cache clear": gdn.json("cache", "clear"),
    }
    check(key for name, output in outputs.items() for key in list_keys(output, f"gdn {name}: "))


def test_benchmark_json(check, tmp_path):
    small = ["--operations=conv", "--heads=1/1", "--rows=1x64", "--turns=1", "--threads=1"]
    path = tmp_path / "results.json"
    read_output(sys.executable, ROOT / "benchmarks/peers", "--device=cpu", *small, "--json", path)
    check(sorted(list_keys(json.loads(path.read_text()), "")))


def test_ir(check):
    """A frozen file may never change, so new syntax comes with a new one."""
    syntax = dict(surface_facts.list_syntax())
    files = sorted(FROZEN.iterdir())
    printed = "".join(read_output(TOOLS / "gdn-opt", p) for p in files if p.suffix == ".mlir")
    digests = [f"frozen/{p.name} {hashlib.sha256(p.read_bytes()).hexdigest()[:16]}" for p in files]
    check([*syntax, *digests])
    unused = [fact for fact, pattern in syntax.items() if not re.search(pattern, printed)]
    assert not unused, "no program in frozen/ uses these"
