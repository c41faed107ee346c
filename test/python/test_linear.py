"""`gdn.linear` against torch in float64."""

import pytest
import torch
from dense import linear_inputs, linear_ir, schedule_for
from harness import LIMITS, assert_same_bits, each_dtype
from programs import BF16, F16, F32, without


def check(gdn, device, inputs, **options):
    want = torch.nn.functional.linear(*(tensor.double() for tensor in inputs.values()))
    limit = LIMITS[inputs["x"].dtype]
    return gdn.check(linear_ir(inputs, **options), inputs, {"y": want}, limit, device)["y"]


@each_dtype
@pytest.mark.parametrize("sizes", [(128, 256), (75, 133)], ids=["whole tiles", "odd"])
def test_matches_torch(gdn, device, dtype, sizes):
    check(gdn, device, linear_inputs(dtype, (2, 70), *sizes))


@pytest.mark.parametrize("sizes", [(1, 1), (2000, 3)])
def test_narrow_layers_without_a_bias(gdn, device, sizes):
    check(gdn, device, without(linear_inputs(BF16, (1, 9), *sizes), "bias"))


def test_a_whole_vocabulary(gdn, device):
    inputs = linear_inputs(BF16, (1, 3), 16, 250_000)
    check(gdn, device, inputs, schedule=schedule_for(device, 16, 128))


@pytest.mark.parametrize("rows", [(0, 5), (2, 0)])
def test_no_tokens(gdn, device, rows):
    inputs = linear_inputs(BF16, rows, 75, 133)
    assert gdn.run(linear_ir(inputs), inputs, device)["y"].shape == (*rows, 133)


def test_the_sum_is_f32_and_rounded_once(gdn, device):
    """Half way, the sum is far above f16's largest value. Then all but the bias cancels."""
    inputs = linear_inputs(F16, (1, 2), 128, 256)
    inputs["x"][:] = 64
    inputs["weight"][:, :64], inputs["weight"][:, 64:] = 64, -64
    inputs["bias"] = torch.arange(256, dtype=F16)
    got = gdn.run(linear_ir(inputs), inputs, device)["y"]
    assert torch.equal(got, inputs["bias"].expand(1, 2, 256))


@pytest.mark.parametrize("dtype", [BF16, F32], ids=["bf16", "f32"])
def test_a_token_keeps_its_bits_among_others(gdn, device, dtype):
    inputs = linear_inputs(dtype, (1, 5), 75, 133)
    program = linear_ir(inputs)
    alone = gdn.run(program, inputs, device)["y"]
    crowd = torch.full((2, 70, 75), torch.nan, dtype=dtype)
    crowd[1, 61:66] = inputs["x"][0]
    assert_same_bits(gdn.run(program, inputs | {"x": crowd}, device)["y"][1:, 61:66], alone)
