"""benchmarks/peers accounts for every contender, and times none that is wrong."""

import json
import subprocess
import sys

import pytest
from harness import ROOT

PEERS = ROOT / "benchmarks/peers"
SMALL = ["--device=cpu", "--heads=1/2", "--rows=ragged", "--shrink=256", "--turns=1", "--threads=1"]
GPU_PEERS = {"FLA", "FlashQLA", "FlashInfer", "causal-conv1d", "gdnjit wgmma"}

# Runs the benchmark with one more contender, whose outputs are 1% too large.
WITH_A_WRONG_CONTENDER = f"""
import runpy, sys
sys.path.insert(0, {str(PEERS)!r})
import contenders

def wrong(workload, inputs):
    call = contenders.call_gdnjit(workload, inputs)
    return contenders.Call(lambda: 1.01 * call.run())

contenders.list_contenders = lambda *_: {{"gdnjit": contenders.call_gdnjit, "gdnjit off": wrong}}
runpy.run_path({str(PEERS / "__main__.py")!r}, run_name="__main__")
"""


def run(folder, *arguments, status=0):
    command = [sys.executable, *arguments, *SMALL, "--json", folder / "results.json"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == status, process.stdout + process.stderr
    return json.loads((folder / "results.json").read_text())["workloads"]


def test_every_contender_has_a_time_or_a_reason(tmp_path):
    rows = run(tmp_path, PEERS, "--ggml", tmp_path, "--chart", tmp_path / "chart.svg")
    operations = [row["operation"] for row in rows]
    assert operations == ["forward", "backward", "conv", "conv-backward", "decode"]
    for row in rows:
        reasons = {result["contender"]: result["reason"] for result in row["results"]}
        timed = {result["contender"] for result in row["results"] if result["median_ms"]}
        assert timed == {"gdnjit", "gdnjit nondet", "transformers' fallback"}, reasons
        assert {name for name in reasons if reasons[name]} == {*GPU_PEERS, "ggml"}
    assert "transformers' fallback" in (tmp_path / "chart.svg").read_text()

    forward, tokens = rows[0], sum(rows[0]["lengths"])
    assert forward["model_flops"] == 6 * 2 * 128 * 128 * tokens
    # q, k, two heads each of v and the output, the gates, and the boundaries.
    assert forward["least_bytes"] == pytest.approx(4 * (6 * 128 + 4) * tokens, abs=4 * 13)


def test_a_wrong_result_is_not_timed(tmp_path):
    (row,) = run(tmp_path, "-c", WITH_A_WRONG_CONTENDER, "--operations=forward", status=1)
    right, wrong = row["results"]
    assert right["median_ms"]
    assert wrong["median_ms"] is None
    assert wrong["reason"].startswith("wrong")
