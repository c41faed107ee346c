"""benchmarks/peers accounts for every contender, and times none that is wrong."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from harness import ROOT

PEERS = ROOT / "benchmarks/peers"
SMALL = ["--device=cpu", "--heads=1/2", "--rows=ragged", "--shrink=256", "--turns=1", "--threads=1"]
GPU_PEERS = {"FLA", "FLA unguarded", "FlashQLA", "FlashInfer", "causal-conv1d"}
GPU_PEERS |= {"gdnjit wgmma", "gdnjit wgmma nondet"}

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
    assert operations == [
        "forward",
        "backward",
        "conv",
        "conv-backward",
        "decode",
        "kda",
        "kda-backward",
    ]
    for row in rows:
        reasons = {result["contender"]: result["reason"] for result in row["results"]}
        timed = {result["contender"] for result in row["results"] if result["median_ms"]}
        onnx = {"ONNX Runtime"} if row["operation"] in ("forward", "decode") else set()
        assert timed == {"gdnjit", "gdnjit nondet", "transformers' fallback", *onnx}, reasons
        untimed = {*GPU_PEERS, "ggml", "ONNX Runtime"} - onnx
        assert {name for name in reasons if reasons[name]} == untimed
    assert "transformers' fallback" in (tmp_path / "chart.svg").read_text()

    forward, tokens = rows[0], sum(rows[0]["lengths"])
    assert forward["model_flops"] == 6 * 2 * 128 * 128 * tokens
    # q, k, two heads each of v and the output, the gates, and the boundaries.
    assert forward["least_bytes"] == pytest.approx(4 * (6 * 128 + 4) * tokens, abs=4 * 13)


def test_a_later_run_adds_its_contenders_and_times_no_wrong_result(tmp_path):
    (first,) = run(tmp_path, PEERS, "--operations=forward", "--contenders=gdnjit")
    later = ["-c", WITH_A_WRONG_CONTENDER, "--operations=forward", "--resume"]
    (row,) = run(tmp_path, *later, status=1)
    right, wrong = row["results"]
    assert [right] == first["results"]
    assert right["median_ms"]
    assert wrong["median_ms"] is None
    assert wrong["reason"].startswith("wrong")


def test_a_gpus_clock_rotates_the_inputs_and_keeps_the_hosts_time_apart(monkeypatch):
    """On a model of a stream, in which a call costs the GPU 0.25 ms and the host 0.125."""
    monkeypatch.syspath_prepend(PEERS)
    import clocks

    now, used = SimpleNamespace(host=0.0, gpu=0.0), []

    def enqueue(ms):
        now.gpu = max(now.gpu, now.host) + ms

    def synchronize(*_):
        now.host = max(now.gpu, now.host)

    class Event:
        def __init__(self, enable_timing):
            self.synchronize = synchronize

        def record(self):
            self.time = max(now.gpu, now.host)

        def query(self):
            return self.time <= now.host

        def elapsed_time(self, end):
            return end.time - self.time

    def call(copy, waits=False):
        used.append(copy)
        if waits:
            synchronize()
        now.host += 0.125
        enqueue(0.25)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: enqueue(cycles / 2e6))
    monkeypatch.setattr(clocks, "time", SimpleNamespace(perf_counter=lambda: now.host / 1e3))
    turn = clocks.Clock([lambda: call(0), lambda: call(1)], torch.device("cuda")).take_turn()
    assert (turn.ms, turn.host_ms, turn.waited) == (
        pytest.approx(0.25),
        pytest.approx(0.125),
        False,
    )
    assert used[:6] == [0, 1] * 3
    assert clocks.Clock([lambda: call(0, waits=True)], torch.device("cuda")).take_turn().waited
