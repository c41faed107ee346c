"""Puts the states of `programs` into pools, and says what a call must leave there."""

import torch
from programs import PER_TOKEN, boundaries, without


def integers(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def pooled(inputs, slots=None, size=7):
    """Moves `initial_state` to the rows `slots` of a pool, whose other rows hold noise."""
    states = inputs["initial_state"]
    rest = without(inputs, "initial_state")
    if slots is None:
        return rest | {"pool": states}
    noise = torch.randn(size, *states.shape[1:]).to(states.dtype)
    return rest | {"pool": put(noise, slots, states), "slots": slots}


def put(pool, slots, states):
    """A copy of `pool` that holds the states of all sequences but the padding."""
    real = slots >= 0
    return pool.index_copy(0, slots[real].long(), states[real].to(pool.dtype))


def silenced(output, inputs):
    """`output` with zeros for the sequences whose slot is -1."""
    padding = inputs["slots"] < 0
    if "cu_seqlens" not in inputs:
        return output.index_fill(0, padding.nonzero()[:, 0], 0)
    tokens = padding.repeat_interleave(inputs["cu_seqlens"].diff())
    return output.index_fill(1, tokens.nonzero()[:, 0], 0)


def as_rings(states, positions):
    """Conv states, oldest token first, as rings that have seen `positions` tokens."""
    shifts = (positions % states.shape[2]).tolist()
    return torch.stack([state.roll(n, 1) for state, n in zip(states, shifts, strict=True)])


def packed_step(batch, spans):
    """The tokens `begin:end` of some rows of a batch, for `spans` of (row, begin, end)."""
    tokens = {
        name: torch.cat([batch[name][row, begin:end] for row, begin, end in spans])[None]
        for name in batch.keys() & PER_TOKEN
    }
    return batch | tokens | {"cu_seqlens": boundaries(*(end - begin for _, begin, end in spans))}


#: How a server might cut two sequences of 12 tokens: calls, each a list of (row, begin, end).
SCHEDULE = (
    [(0, 0, 5)],
    [(1, 0, 1), (0, 5, 6)],
    [(0, 6, 6), (1, 1, 2)],
    [(1, 2, 4), (0, 6, 7)],
    [(0, 7, 12), (1, 4, 12)],
)
