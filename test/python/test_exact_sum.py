"""The sums behind parameter gradients, against rational arithmetic.

Without an activation, the gradient of a convolution's bias is the sum of dy. Each sequence here
is one token, so each value of dy is a leaf of its own. A column holds one case.
"""

import math
import random
from fractions import Fraction

import pytest
import torch
from conv_gradients import backward_ir
from harness import assert_same_bits, each_dtype
from programs import F32, round_limbs_ir

COLUMNS = 256
LARGEST, LEAST_NORMAL = torch.finfo(F32).max, torch.finfo(F32).tiny


def round_exactly(leaves, dtype):
    """The sum, rounded once to nearest even."""
    if not all(map(math.isfinite, leaves)):
        return sum(leaf for leaf in leaves if not math.isfinite(leaf))
    info = torch.finfo(dtype)
    total = sum(map(Fraction, filter(None, leaves)))
    units = int(abs(total) * 2**149)
    binade = Fraction(2) ** (units.bit_length() - 150)
    ulp = max(binade, Fraction(info.tiny)) * Fraction(info.eps)
    magnitude = round(abs(total) / ulp) * ulp
    return math.copysign(magnitude if magnitude <= info.max else math.inf, total)


def add_at_once(gdn, device, inputs):
    return gdn.run(backward_ir(inputs, wanted=["bias"]), inputs, device)["d_bias"]


def add_in_three_calls(gdn, device, inputs):
    program, limbs = backward_ir(inputs, wanted=["bias"], limbs=True), 0
    for first in range(3):
        dy = inputs["dy"][first::3]
        limbs += gdn.run(program, inputs | {"x": dy, "dy": dy}, device)["d_bias"]
    return gdn.run(round_limbs_ir(inputs["bias"].dtype), {"limbs": limbs}, device)["sum"]


def check(gdn, device, dtype, cases):
    for first in range(0, len(cases), COLUMNS):
        dy = torch.zeros(max(map(len, cases)), 1, COLUMNS)
        for column, leaves in enumerate(cases[first : first + COLUMNS]):
            dy[: len(leaves), 0, column] = torch.tensor(leaves, dtype=F32)
        want = [round_exactly(leaves, dtype) for leaves in dy[:, 0].T.tolist()]
        want = torch.tensor(want, dtype=torch.float64).to(dtype)
        inputs = {"x": dy, "weight": torch.ones(COLUMNS, 2), "dy": dy, "bias": want}
        for add in (add_at_once, add_in_three_calls):
            got = add(gdn, device, inputs)
            assert torch.equal(got.isnan(), want.isnan())
            assert_same_bits(got[~want.isnan()], want[~want.isnan()])


def with_both_signs(cases):
    return cases + [[-leaf for leaf in leaves] for leaves in cases]


def below_normal(value):
    """Normal leaves whose sum is a denormal, since a CPU reads a denormal dy as zero."""
    return [LEAST_NORMAL + value, -LEAST_NORMAL]


@each_dtype
def test_ties_and_the_least_amount_beside_them(gdn, device, dtype):
    """Rounding through f32 would see a tie in each of these."""
    info = torch.finfo(dtype)
    cases = []
    # A step of 7 meets every position within a limb.
    for exponent in range(127, -100, -7) if info.max > 1e5 else range(-14, 16):
        power = 2.0**exponent
        half = power * info.eps / 2
        for value in (power, power + 2 * half, 2 * power - 2 * half):
            cases += [[value, half], [value, half, *below_normal(2.0**-149)]]
            cases += [[value, half, -LEAST_NORMAL]]
    check(gdn, device, dtype, with_both_signs(cases))


@each_dtype
def test_cancellation(gdn, device, dtype):
    cases = [[1.0, -1.0], [-0.0, -0.0], [LARGEST] * 40 + [0.1] + [-LARGEST] * 40]
    for exponent in range(-126, 128):
        power = 2.0**exponent
        cases += [[LARGEST, power * 1.7, -LARGEST], [power, -LEAST_NORMAL]]
    check(gdn, device, dtype, with_both_signs(cases))


@each_dtype
def test_totals_below_the_normal_range(gdn, device, dtype):
    info = torch.finfo(dtype)
    least = info.tiny * info.eps
    cases = [below_normal(LEAST_NORMAL * (1 - 2.0**-23))]
    for multiple in (0.25, 0.5, 0.75, 1, 1.5, 2.5, 77, 1 / info.eps - 0.5):
        value = multiple * least
        leaves = below_normal(value) if value < LEAST_NORMAL else [value]
        cases += [leaves, leaves + below_normal(2.0**-149)]
    check(gdn, device, dtype, with_both_signs(cases))


@each_dtype
def test_denormal_leaves(gdn, dtype):
    """Only a GPU's kernels can make them."""
    cases = [[2.0**exponent] * count for exponent in range(-149, -125) for count in (1, 3, 37)]
    cases += [[1.0, torch.finfo(dtype).eps / 2, 2.0**-149], [LEAST_NORMAL, -(2.0**-149)]]
    check(gdn, "emu:sm_80", dtype, with_both_signs(cases))


@each_dtype
def test_overflow_infinities_and_nan(gdn, device, dtype):
    info = torch.finfo(dtype)
    half = 2.0 ** math.floor(math.log2(info.max)) * info.eps / 2
    cases = [
        [info.max],
        [info.max, half],
        [info.max, half, -LEAST_NORMAL],
        [LARGEST] * 2,
        [math.inf, -LARGEST, -LARGEST],
        [math.inf, math.inf, 1.0],
        [math.inf, math.inf, -math.inf],
        [math.nan, 1.0],
        [math.nan, math.inf],
    ]
    check(gdn, device, dtype, with_both_signs(cases))


def test_a_total_whose_lower_288_bits_are_zero(gdn):
    check(gdn, "cpu", F32, with_both_signs([[2.0**127] * 4096]))


@each_dtype
def test_random_leaves_of_every_magnitude(gdn, device, dtype):
    chance = random.Random(0)
    cases = []
    for _ in range(COLUMNS):
        lowest = chance.randint(-126, 126)
        highest = min(lowest + chance.choice([0, 3, 30, 70, 250]), 126)
        scales = (
            chance.choice([-1, 1]) * 2.0 ** chance.randint(lowest, highest) for _ in range(70)
        )
        cases.append([scale * chance.uniform(1, 2) for scale in scales])
    check(gdn, device, dtype, cases)


@pytest.mark.parametrize("count", [0, 1, 67])
def test_limbs_that_were_written_by_hand(gdn, device, count):
    """Limb 4 counts units of 2^-21, and limb 5 those of 2^11."""
    limbs = torch.zeros(11, count, dtype=torch.int64)
    limbs[4], limbs[5] = torch.arange(count) << 40, -3
    got = gdn.run(round_limbs_ir(F32), {"limbs": limbs}, device)["sum"]
    assert got.tolist() == [n * 2**19 - 3 * 2**11 for n in range(count)]
