"""The forms of the delta rule fit the shared memory of every GPU, with heads of any size."""

import subprocess
from itertools import product

import pytest
from delta_rule_gradients import backward_inputs, backward_ir
from harness import BUILD, each_dtype
from programs import F16, F32, FUSED, before_activations, delta_rule_ir, extend_ir, without
from sweeps import sweep


def write_programs(dtype, sizes, is_kda):
    inputs = before_activations(backward_inputs(dtype, [1], sizes=sizes))
    if is_kda:
        inputs["g"] = inputs["g"][..., None].expand(-1, -1, -1, sizes[0])
        inputs["dt_bias"] = inputs["g"][0, 0]
    forward = without(inputs, "d_output", "d_final_state")
    return {
        "backward": backward_ir(inputs, **FUSED),
        "forward": delta_rule_ir(forward, **FUSED),
        "extend": extend_ir(forward, max_rollback="4 : i32", **FUSED),
    }


@each_dtype
@pytest.mark.parametrize("is_kda", [False, True], ids=["gdn", "kda"])
@pytest.mark.parametrize("target", ["sm_80,mma", "sm_86,mma", "sm_90a,mma", "sm_90a,wgmma"])
@sweep(dtype=[F16])
@sweep(target=["sm_90a,wgmma"])
@sweep(target=["sm_80,mma", "sm_90a,mma"], is_kda=[True])
def test_all_head_sizes_fit(target, is_kda, dtype):
    """The other targets have the memory of one of these."""
    name, schedule = target.split(",")
    command = [BUILD / "bin/gdn-opt", f"--target={name}", f"--schedule={schedule}"]
    command.append("--until=tilegpu-plan-shared-memory")
    refusals = {}
    for sizes in product((16, 64, 128, 256), repeat=2):
        for form, program in write_programs(dtype, sizes, is_kda).items():
            run = subprocess.run(
                command, input=program, capture_output=True, text=True, check=False, timeout=120
            )
            if run.returncode != 0:
                refusals[form, sizes[0]] = run.stderr
    if (name, is_kda, dtype) == ("sm_86", True, F32):  # docs/kda.md names this limit.
        assert "bytes of shared memory" in refusals.pop(("backward", 256))
    assert not refusals
