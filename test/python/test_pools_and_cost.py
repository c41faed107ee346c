"""What `gdn run` and `gdn bench` do with a pool, and the work that they report."""

import pytest
import recurrence
import torch
from harness import EXAMPLES, assert_same_bits, relative_error
from programs import BF16, delta_rule_inputs, delta_rule_ir

UPDATE = """
!x = tensor<?x?x16xf32>
!w = tensor<16x4xf32>
!p = memref<?x16x3xf32>
func.func @update(%x: !x {tile.name = "x"}, %w: !w {tile.name = "weight"},
                  %p: !p {tile.name = "states"}, %s: tensor<?xi32> {tile.name = "slots"})
    -> (!x {tile.name = "y"}) {
  %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w pool(%p : !p)
      slots(%s : tensor<?xi32>) : !x, !w
  return %y : !x
}
"""


def update_inputs(*slots):
    torch.manual_seed(0)
    return {
        "x": torch.randn(len(slots), 1, 16),
        "weight": torch.randn(16, 4),
        "states": torch.randn(4, 16, 3),
        "slots": torch.tensor(slots, dtype=torch.int32),
    }


@pytest.mark.parametrize("command", [["run"], ["bench", "--repeats", "2"]], ids=["run", "bench"])
def test_the_pool_after_one_run_is_saved_and_checked(gdn, device, command):
    inputs = update_inputs(3, 1)
    inputs["states"][0] = torch.nan
    files = ["--inputs", gdn.write_inputs(inputs), "--outputs", "out.safetensors"]
    report = gdn.json(*command, gdn.write_program(UPDATE), "--device", device, *files, "--check")
    assert report["check"]["results"].keys() == {"y", "states"}

    want = recurrence.conv(inputs["x"], inputs["weight"], initial_state=inputs["states"][[3, 1]])
    inputs["states"][[3, 1]] = want["final_state"].float()
    got = gdn.read_outputs()
    assert relative_error(got["y"], want["y"]) < 1e-6
    assert_same_bits(got["states"], inputs["states"])


def test_bad_slots_are_refused(gdn):
    inputs = gdn.write_inputs(update_inputs(2, 0, 2))
    naming = ["'slots'", "entries 0 and 2 are both 2"]
    gdn.refuses(gdn.write_program(UPDATE), "--device", "cpu", "--inputs", inputs, naming=naming)


def test_rates_follow_from_the_counts_after_a_cache_hit_too(gdn):
    gdn.env["GDN_CACHE_DIR"] = str(gdn.folder / "cache")
    arguments = [gdn.write_program(UPDATE), "--device", "cpu", "--random", "--seq-lens", "5,5"]
    first = gdn.json("run", *arguments)
    second = gdn.json("bench", *arguments, "--repeats", "3")
    assert (first["cache"], second["cache"]) == ("miss", "hit")
    for report, time in ((first, "run_ms"), (second, "median_ms")):
        assert report["model_flops"] == 2 * 4 * 16 * 10
        assert report["least_bytes"] == first["least_bytes"] > 2 * 10 * 16 * 4
        seconds = report[time] / 1000
        assert report["tflops"] == pytest.approx(report["model_flops"] / seconds / 1e12)
        assert report["gb_per_s"] == pytest.approx(report["least_bytes"] / seconds / 1e9)
    text = gdn("run", *arguments).stdout
    assert "TFLOP/s (1,280 FLOPs)" in text
    assert "GB/s" in text


def test_the_count_of_tensor_core_work_is_the_emulators(gdn):
    inputs = delta_rule_inputs(BF16, [70, 0, 3], tail=2)
    gdn.run(delta_rule_ir(inputs), inputs, "emu:sm_80")
    assert gdn.report["model_flops"] == 6 * 2 * 32 * 32 * 73
    assert gdn.report["tensor_core_flops"] == gdn.report["emulator"]["tensor_core_flops"] > 0


def test_an_unknown_count_is_not_shown_as_zero(gdn):
    arguments = [EXAMPLES / "tile_matmul.mlir", "--device", "cpu", "--random", "--seq-lens", "64"]
    report = gdn.json("run", *arguments)
    assert (report["model_flops"], report["tflops"]) == (None, None)
    assert report["unknown"].keys() == {"model_flops"}
    assert report["executed_tflops"] > 0
    assert "FLOPs unknown, because 'tile.launch'" in gdn("run", *arguments).stdout
