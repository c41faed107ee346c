"""gdn.recurrent_gated_delta_rule on both back ends."""

import pytest
import recurrence
import torch
from harness import EXAMPLES, LIMITS, assert_same_bits, each_dtype, relative_error
from pools import SCHEDULE, integers, packed_step, pooled, put, silenced
from programs import BF16, F16, F32, PER_TOKEN, delta_rule_inputs, recurrent_ir, without

LENGTHS = (3, 0, 1, 20, 2)
FUSED = {"qk_l2norm": True, "beta_sigmoid": True}
each_layout = pytest.mark.parametrize("v_first", [False, True], ids=["k_first", "v_first"])


def fused_inputs(dtype, lengths, **shape):
    """Gates and keys before their activations, and a slow decay after them."""
    inputs = delta_rule_inputs(dtype, lengths, **shape)
    inputs |= {name: torch.randn_like(inputs[name]) for name in ("q", "k", "beta")}
    heads = inputs["v"].shape[2]
    return inputs | {
        "g": torch.randn_like(inputs["beta"]),
        "a_log": torch.linspace(-5, -3, heads),
        "dt_bias": torch.randn(heads),
    }


def transposed(inputs):
    return inputs | {"initial_state": inputs["initial_state"].mT}


def check(gdn, inputs, device, **options):
    """The state never passes through the inputs' type, so it has the limit of f32."""
    want = recurrence.delta_rule(**inputs, **options)
    limit = LIMITS[inputs["v"].dtype]
    got = gdn.check(recurrent_ir(inputs, **options), inputs, want, limit, device)
    assert relative_error(got["final_state"], want["final_state"]) <= LIMITS[F32]
    return got


@each_dtype
def test_packed_with_empty_sequences_and_a_padded_tail(gdn, device, dtype):
    inputs = fused_inputs(dtype, LENGTHS, tail=3)
    for name in inputs.keys() & PER_TOKEN:
        inputs[name][:, -3:] = torch.nan
    # A literal log(1 + exp(x)) would overflow.
    inputs["g"][0, 5] = 100
    got = check(gdn, inputs, device, **FUSED)
    assert not got["o"][:, -3:].any()
    assert_same_bits(got["final_state"][1], inputs["initial_state"][1])


@pytest.mark.parametrize("length", [0, 1, 70])
def test_batch_from_zero_states(gdn, device, length):
    inputs = without(delta_rule_inputs(BF16, [length] * 2, packed=False), "initial_state")
    check(gdn, inputs | {"scale": torch.tensor(0.3)}, device)


@pytest.mark.parametrize(
    ("heads", "sizes", "v_first"),
    [((2, 6), (48, 80), False), ((1, 2), (100, 61), True), ((1, 1), (256, 1), False)],
)
def test_odd_heads(gdn, device, heads, sizes, v_first):
    inputs = fused_inputs(F32, (4, 1), heads=heads, sizes=sizes)
    inputs = transposed(inputs) if v_first else inputs
    check(gdn, inputs, device, **FUSED, allow_neg_eigval=True, state_v_first=v_first)


def test_nondet_with_a_given_schedule(gdn, device):
    kind = "simd" if device == "cpu" else "mma"
    schedule = f"#gdn.schedule<{kind}, chunk = 16, slice = 16, stages = 3>"
    inputs = fused_inputs(BF16, LENGTHS)
    program = recurrent_ir(inputs, **FUSED, mode="nondet", schedule=schedule)
    gdn.check(program, inputs, recurrence.delta_rule(**inputs, **FUSED), LIMITS[BF16], device)


def test_an_f16_state_may_pass_65504(gdn, device):
    inputs = delta_rule_inputs(F16, [30])
    inputs["initial_state"] *= 1e5
    inputs["q"] *= 0.1
    assert check(gdn, inputs, device)["final_state"].abs().max() > 65504


@pytest.mark.parametrize("gate", [-1e9, -torch.inf])
def test_a_saturated_gate_resets_the_state(gdn, device, gate):
    inputs = delta_rule_inputs(F16, [12])
    inputs["g"][0, 5] = gate
    check(gdn, inputs, device)


@pytest.mark.parametrize("name", ["k", "v", "g", "beta"])
def test_a_nan_spoils_no_earlier_token_and_no_other_sequence(gdn, device, name):
    inputs = delta_rule_inputs(F16, (9, 4))
    clean = gdn.run(recurrent_ir(inputs), inputs, device)
    inputs[name][0, 5] = torch.nan
    got = gdn.run(recurrent_ir(inputs), inputs, device)
    spared = [*range(5), *range(9, 13)]
    assert got["o"][0, 5:9].isnan().all()
    assert_same_bits(got["o"][0, spared], clean["o"][0, spared])
    assert_same_bits(got["final_state"][1], clean["final_state"][1])


def test_more_than_65535_sequence_heads(gdn):
    inputs = delta_rule_inputs(BF16, [1] * 2050, heads=(16, 32), sizes=(16, 4))
    inputs = without(inputs, "initial_state")
    q, k, v, beta = (inputs[name].double() for name in ("q", "k", "v", "beta"))
    # One token on a zero state has a closed form.
    want = (0.25 * (q * k).sum(3).repeat_interleave(2, 2) * beta)[..., None] * v
    got = gdn.run(recurrent_ir(inputs), inputs)["o"]
    assert relative_error(got, want) <= LIMITS[BF16]
    assert relative_error(got[:, -1], want[:, -1]) <= LIMITS[BF16]


def test_a_pool_changes_only_in_the_slots_of_sequences_with_tokens(gdn, device):
    inputs = fused_inputs(F32, LENGTHS, tail=2)
    alone = gdn.run(recurrent_ir(inputs, **FUSED), inputs, device)
    slots = integers(6, 2, -1, 0, -1)
    inputs = pooled(inputs, slots)
    got = gdn.run(recurrent_ir(inputs, **FUSED), inputs, device, ["--check"])
    assert_same_bits(got["o"], silenced(alone["o"], inputs))
    assert_same_bits(got["pool"], put(inputs["pool"], slots, alone["final_state"]))


def test_a_16_bit_pool_is_rounded_once_a_call(gdn, device):
    inputs = delta_rule_inputs(BF16, [9, 9], packed=False)
    inputs["initial_state"] = inputs["initial_state"].to(BF16)
    alone = gdn.run(recurrent_ir(inputs), inputs, device)
    got = gdn.run(recurrent_ir(pooled(inputs)), pooled(inputs), device)
    assert_same_bits(got["o"], alone["o"])
    assert_same_bits(got["pool"], alone["final_state"].to(BF16))


# f32 shows the changes in the last bit that rounding to bf16 mostly hides.
@pytest.mark.parametrize("dtype", [F32, BF16], ids=["f32", "bf16"])
@each_layout
def test_decoding_in_any_grouping_has_the_bits_of_one_call(gdn, device, dtype, v_first):
    batch = fused_inputs(dtype, (12, 12), packed=False, sizes=(128, 80))
    whole = gdn.run(recurrent_ir(batch, **FUSED), batch, device)

    slots = integers(4, 1, dtype=torch.int64)
    batch = pooled(transposed(batch) if v_first else batch, slots)
    for spans in SCHEDULE:
        step = packed_step(batch, spans) | {"slots": slots[[row for row, _, _ in spans]]}
        got = gdn.run(recurrent_ir(step, **FUSED, state_v_first=v_first), step, device)
        assert_same_bits(got["o"], packed_step({"v": whole["o"]}, spans)["v"])
        batch["pool"] = got["pool"]
    states = batch["pool"][slots]
    assert_same_bits(states.mT if v_first else states, whole["final_state"])


def test_any_order_of_programs(gdn, device):
    inputs = pooled(fused_inputs(F32, LENGTHS), integers(6, 2, -1, 0, 3))
    flag = "--threads" if device == "cpu" else "--emulator-seed"
    first, *others = (
        gdn.run(recurrent_ir(inputs, **FUSED), inputs, device, [flag, n]) for n in (1, 2, 5)
    )
    for other in others:
        for name, want in first.items():
            assert_same_bits(other[name], want)


@pytest.mark.parametrize("slots", [(3, 3), (0, 7), (-2, 1), (1,), (0, 1, 2)], ids=str)
def test_bad_slots_are_refused(gdn, slots):
    inputs = pooled(fused_inputs(F32, (1, 2)), integers(0, 1)) | {"slots": integers(*slots)}
    program = gdn.write_program(recurrent_ir(inputs, **FUSED))
    gdn.refuses(program, "--device", "cpu", "--inputs", gdn.write_inputs(inputs), naming=["slots"])


def test_the_example(gdn, device):
    torch.manual_seed(0)
    slots = integers(2, -1, 0)
    x = {
        "x": torch.randn(3, 2, 6144).to(BF16),
        "conv_weight": (torch.randn(6144, 4) / 2).to(BF16),
        "a": torch.randn(3, 2, 16).to(BF16),
        "b": torch.randn(3, 2, 16).to(BF16),
        "A_log": torch.linspace(-6, 2.7, 16),
        "dt_bias": torch.randn(16),
        "conv_pool": torch.randn(3, 6144, 3).to(BF16),
        "state_pool": torch.randn(3, 16, 128, 128),
        "slots": slots,
    }
    conv = recurrence.conv(x["x"], x["conv_weight"], initial_state=x["conv_pool"][slots], silu=True)
    rule = recurrence.delta_rule(
        *conv["y"].to(BF16).view(3, 2, 3, 16, 128).unbind(2),
        x["a"],
        x["b"],
        a_log=x["A_log"],
        dt_bias=x["dt_bias"],
        initial_state=x["state_pool"][slots],
        **FUSED,
    )
    got = gdn.run(EXAMPLES / "qwen35_decode.mlir", x, device, ["--check"])
    assert relative_error(got["o"], silenced(rule["o"], x)) <= LIMITS[BF16]
    assert_same_bits(got["conv_pool"], put(x["conv_pool"], slots, conv["final_state"]))
    want = put(x["state_pool"], slots, rule["final_state"])
    assert relative_error(got["state_pool"], want) <= LIMITS[F32]
