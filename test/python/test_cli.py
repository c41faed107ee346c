"""The commands and options of `gdn`, on good input."""

import ctypes
import re
import subprocess

import pytest
import torch
from harness import BUILD, EXAMPLES, assert_same_bits
from programs import BF16, F16, F32, conv_inputs, conv_ir, delta_rule_inputs, delta_rule_ir
from sweeps import emulator_sweep

MIXER = EXAMPLES / "qwen35_mixer.mlir"
RMSNORM = EXAMPLES / "tile_rmsnorm.mlir"


def random(lengths):
    return ["--device", "cpu", "--random", "--seq-lens", lengths]


@pytest.fixture
def cold(gdn):
    """With a cache of its own."""
    gdn.env["GDN_CACHE_DIR"] = str(gdn.folder / "cache")
    return gdn


def test_version(gdn):
    assert re.fullmatch(r"gdn \d+\.\d+\.\d+ \(MLIR 22\..*\)\n", gdn("--version").stdout)


@pytest.mark.parametrize("command", ["run", "bench", "cache", "doctor"])
def test_help_and_manual_list_every_option(gdn, command):
    assert command in gdn("--help").stdout
    text = gdn(command, "--help").stdout
    assert text.startswith(f"Usage: gdn {command}")
    manual = (EXAMPLES.parent / "docs/cli.md").read_text()
    options = set(re.findall(r"--[a-z-]+", text))
    assert "--cache-dir" in options
    assert [option for option in options if option not in manual] == []


def test_run_reports_the_workspace_before_the_run(gdn):
    lines = gdn("run", MIXER, *random("20,3"), "--check").stdout.splitlines()
    labels = [line.split()[0] for line in lines]
    assert labels.index("workspace") < labels.index("run") < labels.index("check")
    assert "result     final_state: [2, 16, 128, 128] f32" in lines


def test_a_new_length_or_batch_never_compiles(cold):
    program = cold.write_program(conv_ir(conv_inputs(BF16, [1], packed=False)))
    first = cold.json("run", program, *random("70"))
    assert (first["device"], first["cache"]) == ("cpu", "miss")
    assert first["compile_ms"] > 0
    assert first["run_ms"] > 0
    for lengths in ("70", "1", "33,33,33"):
        assert cold.json("run", program, *random(lengths))["cache"] == "hit"


def test_without_a_gpu_auto_is_the_cpu(gdn):
    gdn.env["CUDA_VISIBLE_DEVICES"] = ""
    assert gdn.json("run", RMSNORM, "--random", "--seq-lens", 5)["device"] == "cpu"


def test_threads_come_from_the_option_and_then_the_environment(gdn):
    gdn.env["GDN_NUM_THREADS"] = "3"
    assert gdn.json("run", RMSNORM, *random(5))["threads"] == 3
    assert gdn.json("run", RMSNORM, *random(5), "--threads", 5)["threads"] == 5


def test_bench(gdn):
    report = gdn.json("bench", MIXER, *random(40), "--repeats", 4, "--check")
    assert report["repeats"] == 4
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    assert report["check"]["passed"]
    assert 5 <= gdn.json("bench", RMSNORM, *random(40))["repeats"] <= 1000


def test_the_emulators_counters(gdn):
    program = EXAMPLES / "tile_matmul.mlir"
    report = gdn.json("run", program, "--device", "emu:sm_80", "--random", "--seq-lens", 128)
    counters = report["emulator"]
    assert counters["launches"] == 1
    assert counters["tensor_core_flops"] == 2 * 128 * 256 * 384
    assert counters["global_bytes_written"] == 128 * 384 * 4
    assert "emulator" not in gdn.json("run", program, *random(128))


def test_the_seed_fixes_the_random_inputs(gdn):
    def output(*flags):
        gdn("run", MIXER, *random(9), "--outputs", "out.safetensors", *flags)
        return gdn.read_outputs()["o"]

    assert_same_bits(output(), output("--seed", 0))
    assert not torch.equal(output(), output("--seed", 1))


@pytest.mark.parametrize(("dtype", "limit"), [(BF16, 0.01), (F16, 0.005), (F32, 1e-4)])
@pytest.mark.parametrize("packed", [True, False], ids=["packed", "batch"])
def test_random_inputs_pass_the_check(gdn, dtype, limit, packed):
    program = gdn.write_program(delta_rule_ir(delta_rule_inputs(dtype, [1], packed=packed)))
    report = gdn.json("run", program, *random("0,700,1" if packed else "90,90,90"), "--check")
    assert report["results"]["o"]["shape"][:2] == ([1, 701] if packed else [3, 90])
    assert report["results"]["final_state"]["shape"][0] == 3
    for result in report["check"]["results"].values():
        assert 0 < result["error"] <= result["limit"] == limit


def test_the_program_may_come_from_stdin(gdn):
    assert "rmsnorm" in gdn("run", "-", *random(5), input=RMSNORM.read_text()).stdout


def test_check_fails_past_the_limit(gdn):
    """Sums this small are subnormal in f16, and keep only a few bits."""
    inputs = conv_inputs(F16, [70])
    for name in ("x", "weight", "initial_state"):
        inputs[name] *= 5e-4
    inputs["bias"].zero_()
    arguments = [gdn.write_program(conv_ir(inputs)), "--inputs", gdn.write_inputs(inputs)]
    gdn.refuses(*arguments, "--check", status=1, naming=["'y' differs from the reference"])
    check = gdn.json("run", *arguments, "--check", status=1)["check"]
    assert not check["passed"]
    assert check["results"]["y"]["error"] > 0.005
    assert check["results"]["final_state"]["passed"]


def test_check_fails_on_nan_even_if_the_reference_agrees(gdn):
    inputs = conv_inputs(F16, [70])
    inputs["x"][0, 3, 3] = torch.nan
    arguments = [gdn.write_program(conv_ir(inputs)), "--inputs", gdn.write_inputs(inputs)]
    gdn.refuses(*arguments, "--check", status=1, naming=["'y'", "4 values are NaN or infinite"])
    assert (
        gdn.json("run", *arguments, "--check", status=1)["check"]["results"]["y"]["error"] is None
    )


def test_a_full_stdout_is_an_error_and_no_crash():
    with open("/dev/full", "w") as full:
        process = subprocess.run(
            [BUILD / "bin/gdn", "--help"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert process.returncode == 1
    assert "cannot write to stdout" in process.stderr


def test_warm_list_verify_and_clear(cold):
    assert cold.json("cache", "list")["entries"] == []
    warm = ["cache", "warm", RMSNORM, "--target", "cpu", "--target", "sm_80"]
    assert [entry["cache"] for entry in cold.json(*warm)["programs"]] == ["miss", "miss"]
    for device in ("cpu", "emu:sm_80"):
        report = cold.json("run", RMSNORM, "--device", device, "--random", "--seq-lens", 5)
        assert report["cache"] == "hit"

    entries = cold.json("cache", "list")["entries"]
    assert sorted((entry["program"], entry["target"]) for entry in entries) == [
        ("rmsnorm", "cpu"),
        ("rmsnorm", "sm_80"),
    ]
    assert "2 entries" in cold("cache", "list").stdout
    assert "0 damaged" in cold("cache", "verify").stdout

    with open(entries[0]["path"], "r+b") as entry:
        entry.truncate(entries[0]["bytes"] // 2)
    assert entries[0]["path"] in cold("cache", "verify", status=1).stderr
    cold(*warm)
    cold("cache", "verify")

    (cold.folder / "cache/notes.txt").write_text("mine")
    assert cold.json("cache", "clear")["removed"] == 2
    assert [path.name for path in (cold.folder / "cache").iterdir()] == ["notes.txt"]


def test_a_cache_that_cannot_be_written_fails_only_warm(gdn):
    (gdn.folder / "file").touch()
    assert "warning" in gdn("run", RMSNORM, *random(5), "--cache-dir", "file/cache").stderr
    warm = gdn("cache", "warm", RMSNORM, "--device", "cpu", "--cache-dir", "file/cache", status=1)
    assert "could not be stored" in warm.stderr


def obey_permissions():
    """Even as root: drops CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH."""
    pr_capbset_drop = 24
    for capability in (1, 2):
        ctypes.CDLL(None).prctl(pr_capbset_drop, capability, 0, 0, 0)


@pytest.mark.parametrize("damage", ["dangling", "looping", "unreadable"])
def test_an_entry_that_cannot_be_opened_is_damaged_and_repaired(cold, damage):
    def cache(*arguments, status=0):
        return cold("cache", *arguments, status=status, preexec_fn=obey_permissions)

    warm = ["warm", RMSNORM, "--device", "cpu"]
    cache(*warm)
    (entry,) = (cold.folder / "cache").iterdir()
    if damage == "unreadable":
        entry.chmod(0)
    else:
        entry.unlink()
        entry.symlink_to(entry.name if damage == "looping" else "absent")
    assert "1 damaged" in cache("verify", status=1).stdout
    assert entry.name in cache(*warm).stderr
    assert "1 entry checked, 0 damaged" in cache("verify").stdout
    assert list(entry.parent.iterdir()) == [entry]
    assert cold.json("run", RMSNORM, *random(5))["cache"] == "hit"


@pytest.mark.parametrize("mode", ["off", "read-only"])
def test_cache_modes_that_write_nothing(cold, mode):
    assert cold.json("run", RMSNORM, *random(5), "--cache-mode", mode)["cache"] == "miss"
    assert not (cold.folder / "cache").exists()


def test_doctor_without_a_gpu_says_so(gdn):
    gdn.env["CUDA_VISIBLE_DEVICES"] = ""
    text = gdn("doctor").stdout
    assert re.search(r"^driver +\S", text, re.MULTILINE)
    assert re.search(r"^nvrtc .*libnvrtc", text, re.MULTILINE)
    assert "There is no GPU" in text


@emulator_sweep
def test_doctor_checks_every_kernel(gdn, device):
    text = gdn("doctor", "--device", device).stdout
    passed = set(re.findall(r"^ok +(\w+) +(\w+) +(\w+)", text, re.MULTILINE))
    assert len({(op, dtype) for op, dtype, _ in passed}) == 16 * 3 + 1
    assert len({(op, layout) for op, _, layout in passed}) == 11 * 2 + 5 + 1
    assert "55 of 55 checks passed" in text
