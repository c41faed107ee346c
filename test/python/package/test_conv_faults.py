"""The kinds of fault that users have met in other libraries' convolutions."""

from itertools import groupby

import pytest
import torch
from harness import assert_all_same_bits, assert_same_bits, relative_error
from judge import (
    channel_first_conv,
    check,
    check_conv,
    conv,
    differentiate,
    expect_conv,
    spread,
)
from programs import BF16, F32, boundaries, conv_inputs, without
from sweeps import emulator_sweep

from gdnjit import det
from gdnjit.compat.causal_conv1d import causal_conv1d_fn, causal_conv1d_update

pytestmark = pytest.mark.usefixtures("backend")


def stateless_inputs(dtype, lengths, **shapes):
    return without(conv_inputs(dtype, lengths, packed=False, **shapes), "initial_state")


def expect_samples(ids):
    def expect(x, **inputs):
        y = torch.zeros_like(x)
        for row, values in enumerate(ids):
            end = 0
            for value, run in groupby(values):
                start, end = end, end + len(list(run))
                if value >= 0:
                    sample = x[row, None, start:end]
                    y[row, start:end] = expect_conv(x=sample, **inputs, activation="silu")[0][0]
        return [y]

    return expect


@pytest.mark.parametrize(
    "ids",
    [
        [[0] + [1] * 2 + [2] * 62],
        [[4] * 64 + [3]],
        [[0] * 3 + [1] * 61 + [2] * 2 + [-1] * 6],
        [[-1] * 5 + [0] * 9 + [-1] + [1] * 2, [1] * 4 + [2] * 10 + [-1] * 3],
        [list(range(20))],
        [[-1] * 4],
    ],
    ids=["short", "falling", "padded", "batch", "single-tokens", "only-padding"],
)
def test_no_tap_crosses_from_one_sample_to_another(ids):
    inputs = stateless_inputs(BF16, [len(ids[0])] * len(ids), channels=16)
    seq_idx = torch.tensor(ids, dtype=torch.int32)
    inputs["x"][seq_idx < 0] = torch.nan
    got = check(channel_first_conv(seq_idx=seq_idx, activation="silu"), expect_samples(ids), inputs)
    assert not got["output"][seq_idx < 0].any()
    assert not got["x"][seq_idx < 0].any()


def test_seq_idx_has_the_bits_of_cu_seqlens():
    inputs = stateless_inputs(BF16, (300,), channels=16)
    seq_idx = torch.tensor([[0] * 7 + [1] * 280 + [2] * 13])
    got = differentiate(channel_first_conv(seq_idx=seq_idx, activation="silu"), inputs)
    packed = conv(cu_seqlens=boundaries(7, 280, 13), activation="silu")
    assert_all_same_bits(got, differentiate(lambda **x: packed(**x)[:1], inputs))


@pytest.mark.parametrize("width", [2, 3, 4, 5])
@emulator_sweep(width=[2, 3, 5])
def test_any_width_stride_and_channel_count(width):
    inputs = stateless_inputs(BF16, (35, 35), channels=11, width=width)
    inputs |= {"weight": inputs["weight"].float(), "bias": inputs["bias"].float()}
    function = channel_first_conv(activation="silu")
    ones = torch.ones_like(inputs["x"])
    want = check(function, lambda **x: expect_conv(**x, activation="silu")[:1], inputs, [ones])

    sliced = torch.zeros(2, 35, 29, dtype=BF16)[..., 5:16].copy_(inputs["x"])
    expanded = ones.new_ones(()).expand(ones.shape)
    assert_all_same_bits(differentiate(function, inputs | {"x": sliced}, [expanded]), want)
    channel_first = inputs["x"].mT.contiguous().mT
    assert_all_same_bits(
        differentiate(function, inputs | {"x": channel_first}, [spread(ones)]), want
    )


def test_states_padding_and_empty_sequences():
    inputs = conv_inputs(BF16, (0, 1, 2, 70, 0), tail=6, state_length=4)
    inputs["x"][:, 73:] = torch.nan
    got = check_conv(inputs, activation="silu")
    assert not got["output"][:, 73:].any()
    assert_same_bits(got["state"][[0, 4]], inputs["initial_state"][[0, 4]])


def test_padding_takes_no_residual():
    inputs = conv_inputs(BF16, (0, 1, 2, 70, 0), tail=6, state_length=4)
    inputs["residual"] = torch.randn_like(inputs["x"])
    inputs["residual"][:, 73:] = torch.nan
    got = check_conv(inputs, activation="silu")
    assert not got["output"][:, 73:].any()
    assert not got["residual"][:, 73:].any()

    # With a filter of zeros, the output is the residual.
    x, weight, pool = torch.ones(3, 2, 8), torch.zeros(8, 4), torch.zeros(3, 8, 4)
    residual, ids = torch.randn(3, 2, 8), torch.tensor([2, -1, 0])
    want = residual * (ids >= 0)[:, None, None]
    residual[1] = torch.nan
    y, _ = det.causal_conv1d_det(x, weight, None, residual, seq_idx=ids[:, None].expand(3, 2))
    assert torch.equal(y, want)
    y, _ = det.causal_conv1d_update_det(x, pool, residual, weight, conv_state_indices=ids)
    assert torch.equal(y, want)
    x, residual, want = (t.view(1, 6, 8) for t in (x, residual, want))
    want[:, 5] = 0
    y, _ = det.causal_conv1d_update_det(
        x, pool, residual, weight, conv_state_indices=ids, cu_seqlens=torch.tensor([0, 2, 4, 5])
    )
    assert torch.equal(y, want)


def test_every_run_gives_the_same_bits():
    inputs = stateless_inputs(F32, [520] * 3, channels=16)
    function = channel_first_conv(activation="silu")
    first = differentiate(function, inputs)
    try:
        torch.set_num_threads(4)
        assert_all_same_bits(differentiate(function, inputs), first)
    finally:
        torch.set_num_threads(1)


class TestUpdate:
    STEPS = ((0, 1), (1, 4), (4, 5), (5, 13), (13, 14), (14, 16))

    def prepare(self, dtype=F32):
        inputs = stateless_inputs(dtype, [16] * 3, channels=16)
        self.x, self.filter = inputs["x"].mT, (inputs["weight"], inputs["bias"])
        return causal_conv1d_fn(self.x, *self.filter, activation="silu")

    def decode(self, state, first=None, **options):
        outputs = []
        for start, end in self.STEPS:
            x = self.x[..., start] if end == start + 1 else self.x[..., start:end]
            seen = None if first is None else first + start
            y = causal_conv1d_update(x, state, *self.filter, "silu", seen, **options)
            assert y.shape == x.shape
            outputs.append(y.reshape(3, 16, -1))
        return torch.cat(outputs, 2)

    @pytest.mark.parametrize(("dtype", "length"), [(F32, 3), (F32, 7), (BF16, 4)], ids=str)
    def test_a_window_of_any_length_gives_the_bits_of_the_whole(self, dtype, length):
        want = self.prepare(dtype)
        state = torch.zeros(3, 16, length, dtype=dtype)
        assert_same_bits(self.decode(state), want)
        assert_same_bits(state, self.x[..., -length:])

    def test_a_ring(self):
        want = self.prepare()
        ring, first = torch.zeros(3, 16, 6), torch.tensor([0, 4, 17], dtype=torch.int32)
        assert_same_bits(self.decode(ring, first), want)
        for row in range(3):
            columns = (first[row] + torch.arange(10, 16)) % 6
            assert_same_bits(ring[row][:, columns], self.x[row, :, 10:])

    def test_a_pool_with_a_padding_slot(self):
        want = self.prepare()
        pool = torch.randn(6, 16, 4)
        pool[[4, 0]] = 0
        before = pool.clone()
        y = self.decode(pool, conv_state_indices=torch.tensor([4, -1, 0], dtype=torch.int32))
        assert relative_error(y[[0, 2]], want[[0, 2]]) == 0
        assert not y[1].any()
        assert_same_bits(pool[[4, 0]], self.x[[0, 2], :, -4:])
        assert_same_bits(pool[[1, 2, 3, 5]], before[[1, 2, 3, 5]])
