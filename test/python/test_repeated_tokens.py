"""Tensor cores stay accurate on a run of one token, and a token's bits ignore later tokens.

Equal keys undo one another's writes. With little decay, that magnifies every rounding in a chunk.
"""

from typing import NamedTuple

import delta_rule_gradients as rule
import pytest
import recurrence
import torch
from harness import LIMITS, assert_same_bits, relative_error
from hopper import HOPPER, use_wgmma
from programs import BF16, F16, boundaries, delta_rule_ir
from sweeps import sweep

SIZE = 64
on_tensor_cores = pytest.mark.parametrize("device", ["emu:sm_80", HOPPER], ids=["mma", "wgmma"])
in_16_bits = pytest.mark.parametrize("dtype", [BF16, F16], ids=["bf16", "f16"])


class Run(NamedTuple):
    tokens: int
    beta: float
    g: float = 0.0
    #: How many tokens take turns.
    period: int = 1
    same_values: bool = False
    #: About that between a query and its key. Near zero, the output is far less than the state.
    cosine: float = 0.5
    #: The share of a key's square that it has from its turn. The rest is its own.
    likeness: float = 1.0
    #: So many tokens at the start have keys and queries wholly their own.
    varied: int = 0
    #: One token in so many after the first has a key of its own, and hardly writes it.
    strays: int = 0


RUNS = (
    Run(512, 0.99),
    Run(256, 1.9, g=-0.01),
    Run(512, 1.98),
    Run(512, 1.98, period=2),
    Run(512, 1.98, same_values=True),
)
LONG_RUNS = (Run(8192, 1.98, same_values=True), Run(8192, 1.999))
ORTHOGONAL_RUNS = (
    Run(512, 0.99, cosine=0.002),
    Run(512, 1.98, same_values=True, cosine=0.002),
    Run(256, 0.99, cosine=0.002, strays=8),
    Run(256, 0.99, cosine=0.002, strays=1),
)
#: From independent keys to equal ones, on both sides of where tokens begin to take further terms.
ALIKE_RUNS = (
    *(Run(192, b, likeness=x) for x in (0, 0.3, 0.6, 0.9, 0.999) for b in (0.3, 1, 1.4, 1.9)),
    *(Run(256, b, period=n) for n in (1, 8, 32, 64) for b in (0.05, 0.1, 0.99, 1.4)),
    Run(256, 0.99, varied=64 + 40),
    *(Run(256, 0.99, cosine=x) for x in (0.006, 0.02)),
)


@pytest.fixture
def gdn(gdn):
    return use_wgmma(gdn)


def make_inputs(dtype, runs):
    """A packed row with a sequence for each run."""
    torch.manual_seed(0)

    def make(run):
        q, k, v = torch.randn(3, run.tokens, 1, SIZE)
        turn = torch.arange(run.tokens) % run.period
        along = (q * k).sum(2, keepdim=True) / k.square().sum(2, keepdim=True)
        likeness = run.likeness * (torch.arange(run.tokens) >= run.varied)[:, None, None]
        vectors = [
            likeness.sqrt() * x[turn] + (1 - likeness).sqrt() * x
            for x in (q + (run.cosine - along) * k, k)
        ] + [v[turn] if run.same_values else v]
        numbers = [torch.full((run.tokens, 1), x) for x in (run.g, run.beta)]
        if run.strays:
            strays = slice(run.strays, None, run.strays)
            vectors[1][strays], numbers[1][strays] = k[strays], 0.005
        return [x.to(dtype) for x in vectors] + numbers

    parts = zip(*map(make, runs), strict=True)
    inputs = {n: torch.cat(part)[None] for n, part in zip(rule.REQUIRED, parts, strict=True)}
    return inputs | {"cu_seqlens": boundaries(*(run.tokens for run in runs))}


def errors_by_run(got, want, runs):
    lengths = [run.tokens for run in runs]
    for name in want:
        pieces = [x[name] if "state" in name else x[name][0].split(lengths) for x in (got, want)]
        for run, *pair in zip(runs, *pieces, strict=True):
            yield run, name, relative_error(*pair)


def check_forward(gdn, device, dtype, runs, limit):
    inputs = make_inputs(dtype, runs)
    got = gdn.run(delta_rule_ir(inputs, qk_l2norm=True), inputs, device)
    errors = errors_by_run(got, recurrence.delta_rule(**inputs, qk_l2norm=True), runs)
    assert not [found for found in errors if found[2] > limit]


@on_tensor_cores
@in_16_bits
def test_outputs_and_states_keep_the_usual_limits(gdn, device, dtype):
    check_forward(gdn, device, dtype, RUNS, LIMITS[dtype])


@on_tensor_cores
def test_a_long_run_does_not_diverge(gdn, device):
    check_forward(gdn, device, BF16, LONG_RUNS, 0.025)


@on_tensor_cores
def test_a_query_almost_orthogonal_to_the_key(gdn, device):
    check_forward(gdn, device, BF16, ORTHOGONAL_RUNS, LIMITS[BF16])


@on_tensor_cores
def test_keys_from_independent_to_equal(gdn, device):
    check_forward(gdn, device, BF16, ALIKE_RUNS, LIMITS[BF16])


@on_tensor_cores
@pytest.mark.parametrize(
    ("run", "takes_more"),
    [
        (Run(128, 0.99, likeness=0.15), False),
        (Run(128, 0.99), True),
        (Run(128, 1.9, likeness=0), True),
        (Run(128, 0.01, cosine=0.002), True),
    ],
    ids=["alike", "equal", "beta", "orthogonal"],
)
def test_only_chunks_that_need_further_terms_multiply_them(gdn, device, run, takes_more):
    inputs = make_inputs(BF16, [run])
    gdn.run(delta_rule_ir(inputs, qk_l2norm=True), inputs, device)
    usual, seen = gdn.report["tensor_core_flops"], gdn.report["emulator"]["tensor_core_flops"]
    assert seen > usual if takes_more else seen == usual


@on_tensor_cores
def test_gradients_stay_close(gdn, device):
    """They are found from single terms of U and W, so some miss the usual limits."""
    inputs = make_inputs(BF16, RUNS)
    inputs["d_output"] = torch.randn_like(inputs["v"])
    got = gdn.run(rule.backward_ir(inputs, qk_l2norm=True), inputs, device)
    want = rule.differentiate(inputs, qk_l2norm=True)
    limits = {"d_q": 0.03, "d_k": 0.015, "d_v": 0.02, "d_g": 0.04, "d_beta": 0.03}
    for run, name, error in errors_by_run(got, want, RUNS):
        # A beta near 1 overwrites whatever the gate leaves, so d_g is only 1 - beta of its terms.
        share = min(abs(1 - run.beta), 1) if name == "d_g" else 1
        assert error * share <= limits[name], (run, name)


@on_tensor_cores
@in_16_bits
def test_a_tokens_bits_ignore_later_tokens(gdn, device, dtype):
    """The later values are so much larger that a scale taken from them would flush the earlier."""
    early = 64 + 21
    inputs = make_inputs(dtype, [Run(128, 0.9, g=-0.01, period=128)])
    inputs["v"][:, :early] *= 1e-4
    inputs["v"][:, early:] *= 1e4
    program = delta_rule_ir(inputs, qk_l2norm=True)
    alone = {n: inputs[n][:, :early] for n in rule.REQUIRED} | {"cu_seqlens": boundaries(early)}
    got, want = (gdn.run(program, given, device)["o"] for given in (inputs, alone))
    assert_same_bits(got[:, :early], want)


@on_tensor_cores
def test_a_tokens_bits_ignore_that_later_tokens_take_further_terms(gdn, device):
    early = 64 + 21
    inputs = make_inputs(BF16, [Run(128, 0.99, varied=early)])
    # A query can be orthogonal to all the keys of its chunk, since they are fewer than SIZE.
    keys, query = inputs["k"][0, 64:, 0].double(), inputs["q"][0, -1, 0]
    query.copy_(torch.linalg.svd(keys).Vh[-1])
    program = delta_rule_ir(inputs, qk_l2norm=True)
    alone = {n: inputs[n][:, :early] for n in rule.REQUIRED} | {"cu_seqlens": boundaries(early)}
    outputs = []
    for given in (inputs, alone):
        outputs.append(gdn.run(program, given, device)["o"][:, :early])
        more = gdn.report["emulator"]["tensor_core_flops"] > gdn.report["tensor_core_flops"]
        assert more == (given is inputs)
    assert_same_bits(*outputs)


#: With a gate for each channel, any decay makes equal keys round differently.
KDA_RUNS = (
    *RUNS[:2],
    Run(256, 1.98, g=-0.001),
    Run(256, 1.98, g=-0.001, period=2),
)


def make_kda_inputs(dtype, runs):
    inputs = make_inputs(dtype, runs)
    return inputs | {"g": inputs["g"][..., None] * 2 * torch.rand(SIZE)}


@in_16_bits
@sweep(dtype=[F16])
def test_kda_keeps_the_usual_limits(gdn, dtype):
    runs = (*KDA_RUNS, Run(256, 0.99, g=-0.01, cosine=0.002)) if dtype == BF16 else KDA_RUNS
    inputs = make_kda_inputs(dtype, runs)
    got = gdn.run(delta_rule_ir(inputs, qk_l2norm=True), inputs, "emu:sm_80")
    errors = errors_by_run(got, recurrence.delta_rule(**inputs, qk_l2norm=True), runs)
    assert not [found for found in errors if found[2] > LIMITS[dtype]]


@sweep
def test_kdas_gradients_stay_close(gdn):
    inputs = make_kda_inputs(BF16, KDA_RUNS)
    inputs["d_output"] = torch.randn_like(inputs["v"])
    got = gdn.run(rule.backward_ir(inputs, qk_l2norm=True), inputs, "emu:sm_80")
    want = rule.differentiate(inputs, qk_l2norm=True)
    limits = {"d_q": 0.03, "d_k": 0.015, "d_v": 0.02, "d_g": 0.04, "d_beta": 0.03}
    assert not [
        found for found in errors_by_run(got, want, KDA_RUNS) if found[2] > limits[found[1]]
    ]


@on_tensor_cores
@pytest.mark.parametrize("is_kda", [False, True], ids=["gdn", "kda"])
@sweep(is_kda=[True])
def test_gradients_that_orthogonal_queries_shrink_keep_their_absolute_error(gdn, device, is_kda):
    make = make_kda_inputs if is_kda else make_inputs
    inputs = make(BF16, ORTHOGONAL_RUNS)
    upstream = {"d_output": torch.randn_like(inputs["v"])}
    inputs |= upstream
    got = gdn.run(rule.backward_ir(inputs, qk_l2norm=True), inputs, device)
    want = rule.differentiate(inputs, qk_l2norm=True)
    aligned = make(BF16, [run._replace(cosine=0.5) for run in ORTHOGONAL_RUNS])
    usual = rule.differentiate(aligned | upstream, qk_l2norm=True)
    lengths = [run.tokens for run in ORTHOGONAL_RUNS]
    for name in ("d_v", "d_beta"):
        errors = (got[name].double() - want[name])[0].split(lengths)
        for error, size in zip(errors, usual[name][0].split(lengths), strict=True):
            assert error.norm() <= LIMITS[BF16] * size.norm(), name
