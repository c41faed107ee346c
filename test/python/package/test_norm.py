"""The gated RMS norm: values, gradients, bits, strides and bad input."""

import math
from functools import partial

import pytest
import torch
from harness import assert_all_same_bits, assert_same_bits
from judge import check, differentiate, on_hardware, spread
from programs import BF16, F16, F32
from test_refusals import refuses

import gdnjit
from gdnjit import det, nondet
from gdnjit.compat import fla

ACTIVATIONS = {"silu": torch.nn.functional.silu, "sigmoid": torch.sigmoid}


def make_inputs(*shape, dtype=BF16, gate_dtype=None, weight_dtype=F32):
    torch.manual_seed(0)
    return {
        "x": (torch.randn(shape) * torch.rand(*shape[:-1], 1).exp()).to(dtype),
        "gate": (2 * torch.randn(shape)).to(gate_dtype or dtype),
        "weight": torch.randn(shape[-1]).to(weight_dtype),
    }


def expect(x, gate, weight, eps=1e-6, activation="silu"):
    normed = x / (x.square().mean(-1, keepdim=True) + eps).sqrt()
    return [normed * weight * ACTIVATIONS[activation](gate)]


def norm(**arguments):
    return [det.gated_rms_norm_det(**arguments)]


def find_gradients(inputs, dy, **options):
    return differentiate(partial(norm, **options), inputs, [dy])


@pytest.mark.parametrize(
    ("shape", "types", "options"),
    [
        ((2, 23, 3, 128), (BF16, BF16, F32), {}),
        ((131, 100), (F16, F32, F16), {"activation": "sigmoid", "eps": 0.5}),
        ((3, 5, 600), (F32, F32, F32), {"eps": 0.25}),
    ],
    ids=["heads", "an odd size", "wider than a slice"],
)
def test_values_and_gradients(backend, shape, types, options):
    inputs = make_inputs(*shape, dtype=types[0], gate_dtype=types[1], weight_dtype=types[2])
    got = check(partial(norm, **options), partial(expect, **options), inputs)
    assert [got[name].dtype for name in inputs] == list(types)


def test_the_other_mode(backend):
    def function(**inputs):
        return [nondet.gated_rms_norm(**inputs, deterministic=False)]

    check(function, expect, make_inputs(150, 128))


@pytest.mark.parametrize("shape", [(128,), (0, 128), (2, 0, 128), (2, 1, 2, 3, 128)], ids=str)
def test_any_rank_and_no_rows(backend, shape):
    check(norm, expect, make_inputs(*shape))


def test_the_result_is_rounded_once(backend):
    inputs = make_inputs(64, 128)
    (got,), (want,) = norm(**inputs), expect(*(t.double() for t in inputs.values()))
    # An error of f32 crosses a tie of bf16 for about one value in 10,000.
    assert (got != want.to(BF16)).float().mean() < 1e-3


def test_extreme_gates_and_rows_of_zeros(backend):
    inputs = make_inputs(4, 128)
    inputs["gate"][0], inputs["gate"][1], inputs["x"][2] = -200, 200, 0
    check(norm, expect, inputs)


def test_bits_depend_on_neither_the_order_of_the_rows_nor_their_shape(backend):
    inputs, dy = make_inputs(300, 128), torch.randn(300, 128).to(BF16)
    want, order = find_gradients(inputs, dy), torch.randperm(300)

    def arrange(tensors):
        return {n: t[order].view(5, 20, 3, 128) if t.dim() > 1 else t for n, t in tensors.items()}

    got = find_gradients(arrange(inputs), arrange({"dy": dy})["dy"])
    assert_all_same_bits(got, arrange(want))
    alone = find_gradients(inputs | {n: inputs[n][7:8] for n in ("x", "gate")}, dy[7:8])
    for name in ("output", "x", "gate"):
        assert_same_bits(alone[name], want[name][7:8])


def sum_terms(terms):
    """With x = 1, eps = 0 and a gate that is wide open, each row's term is its dy."""
    ones = torch.ones_like(terms)
    inputs = {"x": ones, "gate": 100 * ones, "weight": ones[0]}
    return find_gradients(inputs, terms, eps=0.0, activation="sigmoid")["weight"]


def test_the_gradient_of_the_weight_is_exact(backend):
    torch.manual_seed(0)
    # Enough rows for two groups of shares. The large terms cancel, and leave the last few.
    large = torch.randn(2100, 16) * 2.0 ** torch.randint(-100, 126, (2100, 16))
    small = torch.randn(9, 16) * 2.0 ** torch.arange(-110, 114, 14)
    terms = torch.cat([large, small, -large])[torch.randperm(4209)]
    want = torch.tensor([math.fsum(column) for column in terms.T.tolist()], dtype=torch.float64)
    assert_same_bits(sum_terms(terms), want.float())
    # The largest significand at the top of a word, in every row of a share.
    terms = torch.full((256, 16), (2**24 - 1) * 2.0 ** (31 + 4 * 32 - 149))
    assert_same_bits(sum_terms(terms), 256 * terms[0])


def test_an_infinity_or_nan_stays_in_its_column_of_the_weights_gradient(backend):
    terms = torch.ones(200, 16)
    terms[3, :4] = torch.tensor([math.inf, -math.inf, math.nan, math.inf])
    terms[150, 3] = -math.inf
    want = torch.tensor([math.inf, -math.inf, math.nan, math.nan] + [200] * 12)
    torch.testing.assert_close(sum_terms(terms), want, rtol=0, atol=0, equal_nan=True)


def test_the_limbs_of_several_calls_add_up(backend):
    program = gdnjit.compile(
        """!x = tensor<1x?x3x128xbf16>
        func.func @f(%x: !x, %z: !x, %w: tensor<128xf32>, %dy: !x) -> tensor<11x128xi64> {
          %d:3 = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %z, %w, %dy {limbs}
              : !x, !x, tensor<128xf32>
          return %d#2 : tensor<11x128xi64>
        }"""
    )
    rounding = gdnjit.compile(
        """func.func @f(%l: tensor<11x?xi64>) -> tensor<?xf32> {
          %sum = gdn.round_limbs %l : tensor<11x?xi64> -> tensor<?xf32>
          return %sum : tensor<?xf32>
        }"""
    )
    inputs, dy = make_inputs(1, 50, 3, 128), torch.randn(1, 50, 3, 128).to(BF16)
    x, gate, weight = inputs.values()
    parts = [program(x[:, s], gate[:, s], weight, dy[:, s]) for s in (slice(9), slice(9, None))]
    assert_same_bits(rounding(sum(parts)), find_gradients(inputs, dy)["weight"])


def test_views_give_the_same_bits_and_a_slice_is_not_copied(backend):
    inputs, dy = make_inputs(2, 9, 3, 128), torch.randn(2, 9, 3, 128).to(BF16)
    want = find_gradients(inputs, dy)
    assert_all_same_bits(find_gradients({n: spread(t) for n, t in inputs.items()}, dy), want)

    fused = torch.cat([inputs["x"], torch.full_like(dy, math.nan), inputs["gate"]], 2)
    saved, sliced = [], {"x": fused[:, :, :3], "gate": fused[:, :, 6:]}
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        assert_all_same_bits(find_gradients(inputs | sliced, dy), want)
    storages = {t.untyped_storage().data_ptr() for t in saved}
    assert storages == {fused.data_ptr(), inputs["weight"].data_ptr()}


@on_hardware
@pytest.mark.parametrize("name", ["x", "gate", "weight"])
def test_one_gradient_alone_has_the_same_bits(backend, name):
    inputs, dy = make_inputs(150, 128), torch.randn(150, 128).to(BF16)
    got = differentiate(partial(norm, **inputs), {name: inputs[name]}, [dy])
    assert_same_bits(got[name], find_gradients(inputs, dy)[name])


@on_hardware
def test_one_graph_and_one_program_serve_every_shape(backend):
    compiled = torch.compile(norm, fullgraph=True, dynamic=True, backend="aot_eager")
    for turn, shape in enumerate([(2, 9, 3, 128), (3, 70, 5, 128)]):
        before = gdnjit.cache_info()
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            got = differentiate(compiled, make_inputs(*shape))
        assert_all_same_bits(got, differentiate(norm, make_inputs(*shape)))
    after = gdnjit.cache_info()
    assert (after.compiles, after.disk_hits) == (before.compiles, before.disk_hits)


def test_bad_input():
    inputs = make_inputs(2, 3, 128)
    for name, tensor in inputs.items():
        for bad in (tensor[..., :64], tensor[None], tensor.double(), tensor.int(), tensor.sum()):
            refuses(norm, inputs, name, {name: bad})
        for bad in (tensor.to("meta"), tensor.to_sparse()):
            refuses(norm, inputs, name, {name: bad})
        refuses(norm, inputs, name, {name: None}, TypeError)
    refuses(norm, inputs, "gate", {"gate": inputs["gate"].view(3, 2, 128)})
    refuses(norm, make_inputs(3, 0), "x", {})
    for bad in ("gelu", None):
        refuses(norm, inputs, "activation", {"activation": bad})
    for bad in ("1e-6", None, torch.tensor(1e-6)):
        refuses(norm, inputs, "eps", {"eps": bad}, TypeError)
    with pytest.raises(
        ValueError, match=r"'weight' .* \[D\] with D = 128 as in 'x', but has \[64\]"
    ):
        norm(**inputs | {"weight": torch.ones(64)})


def test_a_result_is_no_view_and_may_be_changed_in_place():
    inputs, factor = make_inputs(2, 3, 32), torch.ones(32, dtype=BF16, requires_grad=True)
    with torch.no_grad():
        results = det.gated_rms_norm_det(**inputs), fla.l2norm(inputs["x"])
    for y in results:
        assert y.detach_().mul_(factor).requires_grad
