"""The delta rule under the wgmma schedule, with blocks and warps in a shuffled order.

Most of this runs the other modules' tests again, on the smallest heads that the schedule takes.
"""

import inspect
import re
from functools import partial

import programs
import pytest
import test_delta_rule as forward
import test_delta_rule_backward as backward
import test_same_bits as same_bits
import test_segments as segments
from delta_rule_gradients import backward_inputs, backward_ir, check_backward
from harness import assert_all_same_bits
from hopper import HOPPER, emit, use_wgmma
from programs import (
    BF16,
    EDGE_LENGTHS,
    F16,
    F32,
    FUSED,
    before_activations,
    delta_rule_inputs,
    delta_rule_ir,
    without,
)
from sweeps import is_swept, sweep


@pytest.fixture
def gdn(gdn, monkeypatch):
    monkeypatch.setitem(programs.delta_rule_inputs.__kwdefaults__, "sizes", (64, 64))
    return use_wgmma(gdn)


# The other modules' tests

#: These choose their own schedule, or types or sizes that get the mma kernels.
LEFT_OUT = re.compile(
    "authors_own|head_shapes|largest_heads|heads_of_128|odd_heads|up_to_two|fold|summaries_match"
    "|stages_with_fused"
)
#: Beside what their own modules mark. The first two get the mma kernels, in f32.
SWEPT = re.compile(
    "own_type|gates_parameters|no_optional|batch_has_the_bits|stages_give|nondet_cuts"
    "|gradient_beyond_the_range"
)


def list_cases(marks):
    """Every combination of the test's parameters, but for f32 and the CPU."""
    cases = [{}]
    for names, rows in (mark.args for mark in marks if mark.name == "parametrize"):
        if isinstance(names, str):
            names, rows = [names], [[row] for row in rows]
        cases = [case | dict(zip(names, row, strict=True)) for case in cases for row in rows]
    return [case for case in cases if case.get("dtype") != F32 and case.get("device") != "cpu"]


def borrow(module):
    for name, test in vars(module).items():
        arguments = inspect.signature(test).parameters if name.startswith("test_") else ()
        if "device" in arguments and not LEFT_OUT.search(name):
            marks = getattr(test, "pytestmark", [])
            for number, case in enumerate(list_cases(marks)):
                case |= {"device": HOPPER}
                is_slow = SWEPT.search(name) or (module is segments and case.get("dtype") == F16)
                own = [sweep] if is_slow or is_swept(marks, case) else []
                yield pytest.param(test, case, id=f"{module.__name__}-{name}-{number}", marks=own)


@pytest.mark.parametrize(("test", "case"), [*borrow(forward), *borrow(backward), *borrow(segments)])
def test_numbers(gdn, test, case):
    test(gdn=gdn, **case)


def both_ways(mode):
    def make_inputs(lengths, **shapes):
        return before_activations(backward_inputs(BF16, lengths, **shapes))

    return {
        f"forward-{mode}": same_bits.rule(BF16, mode=mode),
        f"backward-{mode}": same_bits.Operator(
            make_inputs, lambda inputs: backward_ir(inputs, mode=mode, **FUSED)
        ),
    }


OPERATORS = both_ways("det") | both_ways(same_bits.SEGMENTS)
OPERATORS["backward-segments-unfused"] = same_bits.Operator(
    partial(backward_inputs, BF16), partial(backward_ir, mode=same_bits.SEGMENTS)
)


def each_operator(test):
    """The unfused program is one that `test_numbers` compiles anyway."""
    test = sweep(op=[OPERATORS[f"backward-{same_bits.SEGMENTS}"]])(test)
    return pytest.mark.parametrize("op", OPERATORS.values(), ids=OPERATORS)(test)


@each_operator
def test_bits_ignore_the_rest_of_the_call(gdn, op):
    same_bits.test_alone_or_among_others_at_any_offset(gdn, op, HOPPER)
    same_bits.test_any_order_of_sequences_and_any_empty_ones(gdn, op, HOPPER, [4, 3, 4, 1, 5, 0, 2])


@pytest.mark.parametrize("name", ["forward-det", "backward-det"])
@sweep(name=["backward-det"])
def test_bits_ignore_packing_and_other_heads(gdn, name):
    same_bits.test_packed_or_in_a_batch_of_any_size(gdn, OPERATORS[name], HOPPER)
    same_bits.test_all_heads_and_channels_or_half_of_them(gdn, OPERATORS[name], HOPPER)


def test_resumed_at_a_multiple_of_64(gdn):
    same_bits.test_resumed_from_a_state_at_a_multiple_of_64(gdn, "chunk-bf16", HOPPER)


@each_operator
def test_any_order_of_blocks_and_warps(gdn, op):
    inputs = op.make_inputs((*EDGE_LENGTHS, 450))
    first = op.run(gdn, inputs, HOPPER, "--emulator-seed", 0)
    for seed in (1, 2):
        assert_all_same_bits(op.run(gdn, inputs, HOPPER, "--emulator-seed", seed), first)


# What is particular to the schedule


def qwen_inputs(dtype, lengths, groups=1):
    """Groups of Qwen3.5's heads."""
    shapes = {"heads": (groups, 2 * groups), "sizes": (128, 128)}
    return before_activations(backward_inputs(dtype, lengths, **shapes))


@pytest.mark.parametrize("dtype", [BF16, F16], ids=["bf16", "f16"])
@pytest.mark.parametrize("mode", ["det", same_bits.SEGMENTS])
@sweep(dtype=[F16])
@sweep(mode=["det"])
def test_heads_of_128(gdn, dtype, mode):
    """d_a_log has one sum for each head. With only two, both may cancel: see docs/cli.md."""
    inputs = qwen_inputs(dtype, (330, 0, 65), groups=4)
    inputs["q"] += inputs["k"] / 2  # An orthogonal query takes a product that is not counted.
    _, reports = segments.check_both(gdn, inputs, HOPPER, mode, **FUSED)
    for report in reports:
        assert report["tensor_core_flops"] == report["emulator"]["tensor_core_flops"]


@pytest.mark.parametrize("sizes", [(128, 64), (64, 256)], ids=str)
@sweep  # The borrowed tests of state_v_first have (64, 128).
def test_unequal_sizes(gdn, sizes):
    inputs = backward_inputs(BF16, (130, 7), heads=(2, 2), sizes=sizes)
    segments.check_both(gdn, inputs, HOPPER, "det")


@pytest.mark.parametrize(
    ("values", "columns", "stages"), [(64, 128, 2), (128, 64, 2), (64, 64, 1), (128, 128, 3)]
)
@sweep(stages=[2, 3])
def test_a_schedule_of_the_authors_own(gdn, values, columns, stages):
    schedule = f"wgmma, chunk = 64, slice = {columns}, stages = {stages}"
    inputs = backward_inputs(BF16, (130, 7), sizes=(64, values))
    check_backward(gdn, inputs, HOPPER, schedule=schedule)
    given = without(inputs, *segments.UPSTREAM)
    gdn.check_delta_rule(given, HOPPER, schedule=f"#gdn.schedule<{schedule}>")


@pytest.mark.parametrize("name", ["k", "v", "g", "initial_state"])
@sweep
def test_a_gradient_alone_of_cut_documents_with_heads_of_128(gdn, name):
    inputs = backward_inputs(BF16, (200, 7), heads=(1, 1), sizes=(128, 128))
    everything = gdn.run(backward_ir(inputs, mode=same_bits.SEGMENTS), inputs, HOPPER)
    got = gdn.run(backward_ir(inputs, wanted=[name], mode=same_bits.SEGMENTS), inputs, HOPPER)
    assert_all_same_bits(got, {f"d_{name}": everything[f"d_{name}"]})


def test_what_the_schedule_does_not_suit_keeps_the_mma_kernels(gdn):
    for dtype, sizes in [(F32, (64, 64)), (BF16, (32, 32)), (BF16, (256, 128))]:
        program = delta_rule_ir(delta_rule_inputs(dtype, [1], sizes=sizes))
        assert emit(gdn, program, "cuda").stdout == emit(gdn, program, "cuda", "mma").stdout


def test_more_documents_than_are_sorted_together(gdn):
    lengths = [0] * 1030
    lengths[3], lengths[1023], lengths[1024], lengths[1028] = 5, 130, 1, 70
    gdn.check_delta_rule(delta_rule_inputs(BF16, lengths), HOPPER)


def test_traffic_and_banks(gdn):
    """Counts for one group of heads hold for any number of groups that fills the GPU."""
    inputs = without(qwen_inputs(BF16, [4096]), "initial_state", "d_final_state")
    options = FUSED | {"tile.processors": 1}
    given = without(inputs, "d_output")
    # The backward's first walk writes these, and the second reads them in place of inverting.
    inverses = inputs["beta"].numel() * (64 * 2 + 4)
    for program, tensors, limit, besides in [
        (delta_rule_ir(given, final_state=False, **options), given, 1.4, 0),
        (backward_ir(inputs, **options), inputs, 3.5, 2 * inverses),
    ]:
        gdn.run(program, tensors, HOPPER, ["--emulator-seed", 0])
        seen = gdn.report["emulator"]
        moved = seen["global_bytes_read"] + seen["global_bytes_written"]
        assert moved <= limit * gdn.report["least_bytes"] + besides
        assert seen["bank_conflicts"] == 0
