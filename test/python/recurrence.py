"""The two operators in float64, the delta rule one token at a time.

They are written from the ops' descriptions and share nothing with lib/Reference, so each
checks the other. Names are those of the ops' operands, results and options.
"""

from itertools import pairwise

import torch
from torch.nn import functional


def _sequences(shape, cu_seqlens):
    """(row, tokens) for each sequence."""
    if cu_seqlens is None:
        return [(row, slice(0, shape[1])) for row in range(shape[0])]
    return [(0, slice(begin, end)) for begin, end in pairwise(cu_seqlens.tolist())]


def conv(x, weight, bias=None, initial_state=None, cu_seqlens=None, silu=False, state_length=None):
    channels, width = weight.shape
    sequences = _sequences(x.shape, cu_seqlens)
    kept = state_length or width - 1
    y = torch.zeros(x.shape, dtype=torch.float64)
    final = torch.zeros(len(sequences), channels, kept, dtype=torch.float64)
    for n, (row, tokens) in enumerate(sequences):
        past = torch.zeros(channels, kept) if initial_state is None else initial_state[n]
        line = torch.cat([past.double(), x[row, tokens].double().T], dim=1)
        if tokens.stop > tokens.start:
            # [channels, tokens, width]: each token, after those before it.
            windows = line[:, past.shape[1] + 1 - width :].unfold(1, width, 1)
            z = (windows * weight.double()[:, None]).sum(2).T
            z = z if bias is None else z + bias.double()
            y[row, tokens] = functional.silu(z) if silu else z
        final[n] = line[:, -kept:]
    return {"y": y, "final_state": final}


def delta_rule(
    q,
    k,
    v,
    g,
    beta,
    scale=None,
    a_log=None,
    dt_bias=None,
    initial_state=None,
    cu_seqlens=None,
    qk_l2norm=False,
    beta_sigmoid=False,
    allow_neg_eigval=False,
    state_v_first=False,
    lower_bound=None,
):
    q, k, v, g, beta = (tensor.double() for tensor in (q, k, v, g, beta))
    heads, key_size, value_size = v.shape[2], k.shape[3], v.shape[3]
    if qk_l2norm:
        q, k = (x * torch.rsqrt(x.square().sum(3, keepdim=True) + 1e-6) for x in (q, k))
    g = g if g.dim() == 4 else g[..., None]  # For each key channel, or one for all.
    if a_log is not None:
        g = g if dt_bias is None else g + dt_bias.double().reshape(g.shape[2:])
        rate = a_log.double().exp()[:, None]
        if lower_bound is None:
            g = -rate * functional.softplus(g, threshold=100)
        else:
            g = lower_bound * (rate * g).sigmoid()
    if beta_sigmoid:
        beta = beta.sigmoid() * (2 if allow_neg_eigval else 1)
    q, k = (x.repeat_interleave(heads // x.shape[2], dim=2) for x in (q, k))
    q = q * (key_size**-0.5 if scale is None else scale.item())

    sequences = _sequences(v.shape, cu_seqlens)
    o = torch.zeros_like(v)
    states = torch.zeros(len(sequences), heads, key_size, value_size, dtype=torch.float64)
    if initial_state is not None:
        states.copy_(initial_state.mT if state_v_first else initial_state)
    final = torch.empty_like(states)
    for n, (row, tokens) in enumerate(sequences):
        # To index or assign single tokens would cost autograd a whole tensor for each.
        vectors = [x[row, tokens, :, None, :] for x in (q, k, v)]
        numbers = g[row, tokens, ..., None].exp(), beta[row, tokens, :, None, None]
        state, outputs = states[n], []
        for query, key, value, decay, strength in zip(*vectors, *numbers, strict=True):
            state = state * decay
            state = state.baddbmm(key.mT, strength * (value - key.bmm(state)))
            outputs.append(query.bmm(state))
        if outputs:
            o[row, tokens] = torch.stack(outputs).squeeze(2)
        final[n] = state
    return {"o": o, "final_state": final.mT if state_v_first else final}


def backpropagate(variables, *pairs):
    """The gradients `d_NAME`, from pairs of a result and its gradient, which may be None."""
    for result, upstream in pairs:
        if upstream is not None and result.requires_grad:
            result.backward(upstream.double(), retain_graph=True)
    return {
        f"d_{name}": torch.zeros_like(variable) if variable.grad is None else variable.grad
        for name, variable in variables.items()
    }
