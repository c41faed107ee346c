"""The plugin in the real vLLM, on a CPU. runs.py has what each run does."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
from harness import ROOT
from sweeps import sweep

HERE, PACKAGES = Path(__file__).parent, ROOT / ".venv/vllm"
needs_vllm = pytest.mark.skipif(not PACKAGES.exists(), reason="scripts/test.sh installs vLLM")

WITH_DRAFTS = ["cached drafts", "invariant drafts", "qwen3_next", "kimi"]
CACHING = ["cached drafts", "qwen3_next", "kimi"]
SERVED = ["plain", "bfloat16", *WITH_DRAFTS]
USUAL = [*SERVED, "control", "as on cuda", "start-up", "refusals"]
EMULATED = ["emulated qwen3_5", "emulated kimi"]
#: Of a log-probability from transformers' in f32. The whole model rounds to 16 bits.
LIMITS = {"float16": 0.02, "bfloat16": 0.16}


def make_environment(folder, cache):
    """vLLM finds our entry point as pyproject.toml gives it, and talks to nobody."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plugins = project["entry-points"]["vllm.general_plugins"] | {"no_gpu": "without_gpu:register"}
    lines = ["[vllm.general_plugins]", *(" = ".join(plugin) for plugin in plugins.items())]
    (info := folder / "gdnjit-0.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: gdnjit\nVersion: 0\n")
    (info / "entry_points.txt").write_text("\n".join(lines))
    # The install compiles nothing, since few of its modules are ever imported.
    inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(map(str, [PACKAGES, folder, HERE])),
        "GDN_CACHE_DIR": str(cache),
        "OMP_NUM_THREADS": "1",
        "VLLM_PLUGINS": "gdnjit,no_gpu",
        "VLLM_CACHE_ROOT": str(folder),
        "VLLM_CONFIG_ROOT": str(folder),
        "VLLM_TARGET_DEVICE": "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "TRITON_INTERPRET": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_CPU_CI_ENV": "1",  # Compiles without Inductor.
        "VLLM_MLA_DISABLE": "1",  # Else a CPU may neither split nor cache Kimi's prompts.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
    }


@pytest.fixture(scope="session")
def result_of(tmp_path_factory, session_cache):
    """Importing vLLM takes longer than a run, so one process makes them all, for all workers."""
    base = tmp_path_factory.getbasetemp()
    (folder := (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "vllm").mkdir(
        exist_ok=True
    )

    def get(name):
        names = next(names for names in (USUAL, EMULATED, ["server"]) if name in names)
        log = folder / f"{names[0]}.log"
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not log.exists():
                with log.open("w") as file:
                    command = [sys.executable, HERE / "runs.py", folder, *names]
                    env = make_environment(folder, session_cache)
                    subprocess.run(command, env=env, stdout=file, stderr=file, timeout=3000)
        path = folder / name / "result.json"
        assert path.exists(), log.read_text()[-5000:]
        result = json.loads(path.read_text())
        assert "failure" not in result, result["failure"]
        return result

    return get


def get_error(result):
    return max(answer["error"] for answer in result["answers"])


@needs_vllm
@sweep(run=EMULATED)
@pytest.mark.parametrize("run", SERVED + EMULATED)
def test_a_model_matches_transformers_with_the_trainers_bits(result_of, run):
    result = result_of(run)
    assert get_error(result) < LIMITS["bfloat16" if run == "bfloat16" else "float16"]
    assert result["calls"] > 0 and result["calls with other bits"] == 0
    # The run met all that it is meant to test.
    assert result["later pieces"] > 0 and result["mixed batches"] > 0
    if run in WITH_DRAFTS + EMULATED:
        assert result["accepted"] > 0 and result["rollbacks"] > 0
    if run in CACHING + EMULATED:
        # The last one's prefix ends among the tokens that an earlier request decoded.
        assert [answer["cached"] > 0 for answer in result["answers"]] == [False] * 3 + [True] * 2
        assert result["answers"][4]["cached"] == result["block"]
        assert result["prefixes cached with drafts"] > 0


@needs_vllm
def test_mtp_and_preemption_keep_the_bits_in_the_class_and_scheduler_of_a_gpu(result_of):
    result = result_of("as on cuda")
    assert get_error(result) < LIMITS["float16"]
    assert result["calls"] > 0 and result["calls with other bits"] == 0
    assert "nvidia" in result["class"] and result["scheduler"] == "AsyncScheduler"
    assert result["preempted"] > 0 and result["prefixes cached with drafts"] > 0


@needs_vllm
@sweep
def test_the_server_answers_with_two_tensor_parallel_workers(result_of):
    assert get_error(result_of("server")) < LIMITS["float16"]


@needs_vllm
def test_ignoring_rejected_drafts_would_be_noticed(result_of):
    assert 10 * LIMITS["float16"] < get_error(result_of("control")) < float("inf")


@needs_vllm
@pytest.mark.parametrize("run", ["cached drafts", "invariant drafts"])
def test_drafts_and_other_batches_change_no_bit_of_a_log_probability(result_of, run):
    for got, want in zip(result_of(run)["answers"], result_of("plain")["answers"], strict=False):
        assert (got["ids"], got["logprobs"]) == (want["ids"], want["logprobs"])


@needs_vllm
def test_a_graph_would_see_each_step_and_the_warm_ups_do_no_harm(result_of):
    result = result_of("start-up")
    assert result["captured slots"] == [[-1, -1]] * 2
    assert result["replayed"] == result["captured"]
    assert get_error(result) < LIMITS["float16"]


@needs_vllm
@pytest.mark.parametrize(
    ("case", "words"),
    [
        (
            "release",
            "verified with vllm 0.36 only, and relies on its private methods, but found 0.37",
        ),
        ("layer", "it has a QwenGatedDeltaNetAttention"),
        ("replay", "--use-replayssm"),
        ("connector", "KV connectors"),
        ("decode", "'decode_backend'"),
        ("drafter", "draft model"),
    ],
)
def test_what_cannot_be_served_is_refused(result_of, case, words):
    assert words in result_of("refusals")[case]


@pytest.mark.parametrize("plugins", [None, "", "other,gdnjit_too"])
def test_it_is_off_unless_it_is_named(plugins):
    code = "import sys, _gdnjit_vllm; _gdnjit_vllm.register(); assert 'gdnjit' not in sys.modules"
    env = {k: v for k, v in (os.environ | {"VLLM_PLUGINS": plugins}).items() if v is not None}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
