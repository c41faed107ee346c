"""torch's `FlopCounterMode` sees the kernels. The expected counts are those of docs/flops.md."""

import pytest
import torch
from small_models import make_samples, make_stock, pack
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import flop_counter

import gdnjit
from gdnjit import det, nondet
from gdnjit.compat import causal_conv1d, fla

H, HV, K, V, D, W = 2, 4, 16, 32, 64, 4
#: Of one product and one token. The delta rule's forward has three.
RULE, CONV = 2 * HV * K * V, 2 * W * D


def count(call):
    with flop_counter.FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def make_rule(batch=1, tokens=10, trained="", **options):
    sizes = {"q": (H, K), "k": (H, K), "v": (HV, V), "g": (HV,), "beta": (HV,)}
    return {
        name: torch.zeros(batch, tokens, *size, requires_grad=name in trained.split(), **options)
        for name, size in sizes.items()
    }


def make_conv(batch=1, tokens=10, trained="", **options):
    sizes = {"x": (batch, tokens, D), "weight": (D, W), "bias": (D,)}
    return {
        name: torch.zeros(size, requires_grad=name in trained.split(), **options)
        for name, size in sizes.items()
    }


def get_entry(mode, name):
    if mode == "det":
        return getattr(det, f"{name}_det")
    return lambda **keywords: getattr(nondet, name)(**keywords, deterministic=False)


def test_every_operator_has_a_formula():
    names = {n for n in torch._C._dispatch_get_all_op_names() if n.startswith("gdnjit::")}
    counted = {getattr(op, "_qualified_op_name", None) for op in flop_counter.flop_registry}
    assert len(names) > 10
    assert names <= counted


def test_the_drop_ins_forward_and_backward():
    rule, conv = make_rule(1, 22, "q k v g beta"), make_conv(2, trained="x weight bias")
    rule["cu_seqlens"] = torch.tensor([0, 3, 20])
    results = []
    assert count(lambda: results.append(fla.chunk_gated_delta_rule(**rule))) == 20 * 3 * RULE
    assert count(lambda: results.append(fla.causal_conv1d(**conv))) == 20 * CONV
    assert count(results[0][0].sum().backward) == 20 * 6 * RULE
    assert count(results[1][0].sum().backward) == 20 * 2 * CONV
    with torch.inference_mode():
        assert count(lambda: fla.chunk_gated_delta_rule(**rule)) == 20 * 3 * RULE


@pytest.mark.parametrize("mode", ["det", "nondet"])
@pytest.mark.parametrize(
    ("name", "trained", "flops"),
    [
        ("chunk_gated_delta_rule", "q k v g beta", 9 * RULE),
        ("chunk_gated_delta_rule", "q", 4 * RULE),
        ("recurrent_gated_delta_rule", "v", 6 * RULE),
        ("causal_conv1d", "x weight bias", 3 * CONV),
        ("causal_conv1d", "x", 2 * CONV),
        ("causal_conv1d", "bias", CONV),
    ],
)
def test_meta_tensors_count_the_wanted_gradients_and_compile_nothing(mode, name, trained, flops):
    inputs = (make_conv if "conv" in name else make_rule)(3, 2**33, trained, device="meta")
    before = gdnjit.cache_info()
    total = count(lambda: get_entry(mode, name)(**inputs)[0].sum().backward())
    assert total == 3 * 2**33 * flops
    assert gdnjit.cache_info() == before


@pytest.mark.parametrize("mode", ["det", "nondet"])
def test_decoding_counts_the_sequences_that_have_a_slot(mode):
    update, step = (
        get_entry(mode, n) for n in ("causal_conv1d_update", "recurrent_gated_delta_rule")
    )
    slots, windows, states = (
        torch.tensor([2, -1, 0]),
        torch.zeros(3, D, W),
        torch.zeros(3, HV, K, V),
    )
    conv = {"cache": windows, "conv_state_indices": slots}
    rule = {"initial_state": states, "ssm_state_indices": slots}
    assert count(lambda: update(**make_conv(3, 2), **conv)) == 4 * CONV
    assert count(lambda: step(**make_rule(3, 2), **rule)) == 4 * 3 * RULE


def test_padding_is_no_work(backend):
    edges, conv = torch.tensor([0, 3, 5, 9]), make_conv(trained="x")
    assert (
        count(lambda: fla.causal_conv1d(**conv, cu_seqlens=edges)[0].sum().backward()) == 18 * CONV
    )
    pool = {"cache": torch.zeros(3, D, W), "conv_state_indices": torch.tensor([2, -1, 0])}
    assert count(lambda: det.causal_conv1d_update_det(**conv, **pool, cu_seqlens=edges)) == 7 * CONV
    conv["x"], samples = conv["x"].mT, torch.tensor([[0] * 4 + [1] * 2 + [-1] * 4])
    assert count(lambda: causal_conv1d.causal_conv1d_fn(**conv, seq_idx=samples)) == 6 * CONV


def test_fake_tensors_keep_their_lengths_symbolic():
    """Inductor and the partitioner count in this way, and a guard would recompile each length."""
    shapes = ShapeEnv()
    with FakeTensorMode(shape_env=shapes):
        tokens = shapes.create_unbacked_symint()
        torch._check(tokens >= 2)
        rule, edges = make_rule(1, tokens), torch.zeros(3, dtype=torch.int32)
        total = count(lambda: det.chunk_gated_delta_rule_det(**rule, cu_seqlens=edges))
    assert total.node.expr == 3 * RULE * tokens.node.expr
    assert shapes.guards == []


def test_a_patched_model_counts_what_its_config_does():
    model, lengths = gdnjit.patch_transformers(make_stock()), (5, 12)
    with flop_counter.FlopCounterMode(display=False) as counter:
        model(**pack(make_samples(lengths)), use_cache=False).logits.sum().backward()
    counts = counter.get_flop_counts()["Global"]
    want = gdnjit.flops(model.config, lengths)["training"]
    for part, name in ("conv1d", "causal_conv1d"), ("gdn_core", "gated_delta_rule"):
        assert sum(n for op, n in counts.items() if name in str(op)) == want[part] > 0


def test_a_norm_is_free():
    x = torch.zeros(4, 16, device="meta", requires_grad=True)
    assert count(lambda: fla.l2norm(x).sum().backward()) == 0


def test_a_program_from_text():
    program = gdnjit.compile(
        """func.func @f(%x: tensor<1x?x16xf32>, %w: tensor<32x16xf32>) -> tensor<1x?x32xf32> {
          %y = gdn.linear #gdn.determinism<det> %x, %w
              : tensor<1x?x16xf32>, tensor<32x16xf32> -> tensor<1x?x32xf32>
          return %y : tensor<1x?x32xf32>
        }""",
        device="cpu",
    )
    assert count(lambda: program(torch.zeros(1, 5, 16), torch.zeros(32, 16))) == 2 * 5 * 16 * 32
