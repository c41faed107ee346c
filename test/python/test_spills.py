"""What ptxas reports for the delta rule on sm_90a, with bf16 heads of 128.

Each version assigns registers in its own way, so the roles' shares must suit both that users get
unasked: the pinned PyTorch's, and that of the extra [cuda].
"""

import pytest
from delta_rule_gradients import backward_inputs, backward_ir
from harness import ROOT
from hopper import assert_no_spill
from programs import BF16, FUSED, before_activations, delta_rule_ir, without
from sweeps import sweep
from test_segments import UPSTREAM

EXTRA = ROOT / ".venv/extra-nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"


@pytest.fixture(params=["default", "extra"])
def nvrtc(request, gdn):
    if request.param == "extra":
        if not EXTRA.exists():
            pytest.skip("scripts/test.sh has not put NVRTC 12.9 into .venv/extra-nvrtc")
        gdn.env["GDN_NVRTC"] = str(EXTRA)


def make_inputs(group):
    return backward_inputs(BF16, [1], heads=(1, group), sizes=(128, 128))


def assert_neither_spills_nor_serialises(gdn, schedule, inputs, **flags):
    options = {"mode": "det, segment = 4096", **flags}
    given = without(inputs, *UPSTREAM)
    for program in (delta_rule_ir(given, **options), backward_ir(inputs, **options)):
        process = assert_no_spill(gdn, program, schedule)
        assert "serialized" not in process.stderr
        for instruction in ("wgmma.mma_async", "cp.async.bulk.tensor", "setmaxnreg.inc"):
            assert (instruction in process.stdout) == (schedule == "wgmma")


@pytest.mark.parametrize("group", [1, 2])
@sweep(group=[1])
@sweep(nvrtc=["default"])  # test_cubins.py reads the same report.
def test_wgmma_with_all_activations_fused(gdn, nvrtc, group):
    inputs = before_activations(make_inputs(group))
    assert_neither_spills_nor_serialises(gdn, "wgmma", inputs, **FUSED)


@sweep
def test_wgmma_with_ready_gates_and_no_state(gdn, nvrtc):
    inputs = without(make_inputs(2), "initial_state", "d_final_state")
    assert_neither_spills_nor_serialises(gdn, "wgmma", inputs, qk_l2norm=True)


SPILLS = pytest.mark.xfail(
    strict=True, reason="the gradients spill 4 bytes; the known cure costs 24% more instructions"
)


@pytest.mark.parametrize("is_fused", [True, pytest.param(False, marks=SPILLS)])
@sweep(is_fused=[False])
def test_kda(gdn, is_fused):
    """It has the `mma` kernels under either schedule."""
    inputs = make_inputs(1)
    inputs["g"] = inputs["g"][..., None].expand(-1, -1, -1, 128)
    if is_fused:
        inputs = before_activations(inputs) | {"dt_bias": inputs["g"][0, 0]}
    options = FUSED if is_fused else {"qk_l2norm": True}
    for program in (
        delta_rule_ir(without(inputs, *UPSTREAM), **options),
        backward_ir(inputs, **options),
    ):
        assert_no_spill(gdn, program, "wgmma")


def test_mma(gdn):
    assert_neither_spills_nor_serialises(gdn, "mma", before_activations(make_inputs(2)), **FUSED)
