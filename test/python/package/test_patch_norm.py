"""A patched layer takes our gated norm only where that computes what the model's own does."""

import pytest
import torch
from harness import assert_same_bits, relative_error
from small_models import FAMILIES, make_stock, torch_fallback  # noqa: F401
from test_torch import Calls

import gdnjit

X, GATE = torch.randn(2, 6, 32, generator=torch.Generator().manual_seed(0))


def find_norm(model):
    norm = next(m for name, m in model.named_modules() if name.endswith("linear_attn.norm"))
    norm.weight.data = torch.linspace(-1, 2, 32)
    return norm


def is_ours(model, *inputs):
    """Also checks the result against the model's own norm."""
    norm = find_norm(model)
    want = norm(*inputs)
    gdnjit.patch_transformers(model)
    with Calls() as calls:
        got = norm(*inputs)
    assert got.dtype == want.dtype
    assert relative_error(got, want) < 1e-6
    return bool(calls.ours)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_ours(family):
    assert is_ours(make_stock(family, rms_norm_eps=0.25), X, GATE)


@pytest.mark.parametrize(("activation", "is_known"), [("sigmoid", True), ("gelu", False)])
def test_the_modules_activation_is_followed(activation, is_known):
    model = make_stock()
    reads_it = hasattr(find_norm(model), "activation")
    find_norm(model).activation = activation
    assert is_ours(model, X, GATE) == (is_known and reads_it)


def test_float64_and_a_broadcast_gate_stay_with_stock():
    assert not is_ours(make_stock(), X.double(), GATE.double())
    assert not is_ours(make_stock(), X, GATE[:1])


@pytest.mark.parametrize(
    "change",
    [
        lambda stock, self, x, gate: stock(self, x * torch.sigmoid(gate), gate),
        lambda stock, self, x, gate: stock(self, x, gate.clamp(max=20)),
        lambda stock, self, x, gate: stock(self, x, gate) * (1 + self.training),
    ],
    ids=["gate first", "a clamp", "another attribute"],
)
def test_a_release_with_another_norm_keeps_it(monkeypatch, change):
    model, earlier = make_stock(), gdnjit.patch_transformers(make_stock())
    cls = type(find_norm(model))
    stock = cls.forward
    monkeypatch.setattr(cls, "forward", lambda *arguments: change(stock, *arguments))
    assert not is_ours(model, X, GATE)
    assert_same_bits(find_norm(earlier)(X, GATE), find_norm(model)(X, GATE))


def test_another_librarys_norm_or_forward_stays():
    derived, replaced = make_stock(), make_stock()
    norm = find_norm(derived)
    norm.__class__ = type("Custom", (type(norm),), {"forward": lambda self, x, gate: x * gate})
    find_norm(replaced).forward = lambda x, gate: x + gate
    assert not is_ours(derived, X, GATE)
    assert not is_ours(replaced, X, GATE)
