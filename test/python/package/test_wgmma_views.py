"""Under the wgmma schedule, views that TMA cannot address give the bits of those that it can."""

import contextlib

import pytest
import torch
from harness import assert_same_bits
from judge import CHUNK
from programs import BF16, delta_rule_inputs

from gdnjit.testing import emulate


def repeated(tensor):
    """A stride of zero, which no tensor map may have."""
    return tensor[:1].expand_as(tensor)


def misaligned(tensor):
    return torch.cat([tensor[..., :1], tensor], dim=-1)[..., 1:]


def heads_first(tensor):
    """TMA takes this, though its strides do not increase."""
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], ids=["emu", "cuda"], indirect=True)
@pytest.mark.parametrize("view", [repeated, misaligned, heads_first])
def test_a_view_has_the_bits_of_its_copy(backend, view):
    inputs = delta_rule_inputs(BF16, [140] * 2, packed=False, heads=(2, 2), sizes=(64, 64))
    views = inputs | {name: view(inputs[name]) for name in ("q", "k", "v")}
    copies = {name: tensor.contiguous() for name, tensor in views.items()}
    with emulate("sm_90a", "wgmma", seed=1) if backend == "cpu" else contextlib.nullcontext():
        got, want = (CHUNK(**given)[0] for given in (views, copies))
    assert_same_bits(got, want)
