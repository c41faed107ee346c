"""`extend`: the bits of the chunked call, however the tokens come, and what it refuses."""

import contextlib
import random
import runpy
import sys
from dataclasses import dataclass, field

import pytest
import torch
from harness import EXAMPLES, assert_same_bits
from judge import FUSED, PER_TOKEN, on_host
from programs import BF16, F16, F32, before_activations, boundaries, delta_rule_inputs
from sweeps import sweep
from torch.utils.flop_counter import FlopCounterMode

from gdnjit import det
from gdnjit.testing import emulate

BANK = 400


@dataclass(frozen=True)
class Case:
    dtype: torch.dtype
    rollback: int
    sizes: tuple[int, int] = (64, 64)
    heads: tuple[int, int] = (1, 2)
    fused: bool = True
    packed: bool = True
    #: Whether sequences start from a state, and each call gives one.
    states: bool = False
    kda: bool = False


class Tokens:
    """A bank of tokens. One from `BANK` on is poisoned, so only a rejected draft may be one."""

    def __init__(self, case):
        inputs = delta_rule_inputs(case.dtype, [BANK + 10], heads=case.heads, sizes=case.sizes)
        self.options = {"scale": 0.2}
        if case.fused:
            inputs = before_activations(inputs)
            self.options |= FUSED | {"A_log": inputs["a_log"], "dt_bias": inputs["dt_bias"]}
            self.options["allow_neg_eigval"] = True
        if case.kda:
            inputs["g"] = torch.randn(*inputs["g"].shape, case.sizes[0])
            self.options["dt_bias"] = torch.randn(case.heads[1], case.sizes[0]) - 3
            self.options |= {"A_log": torch.zeros(case.heads[1]), "lower_bound": -5.0}
        self.bank = {name: inputs[name][0] for name in PER_TOKEN}
        for number, tensor in enumerate(self.bank.values()):
            tensor[BANK + number, ..., -1] = torch.nan  # Of v, only the last band sees it.
            tensor[BANK + 5 + number] = (torch.finfo(tensor.dtype).max, torch.inf)[number % 2]
        self.state = inputs["initial_state"]

    def gather(self, rows):
        """For a list of token numbers for each row of a batch."""
        return [tensor[torch.tensor(rows, dtype=torch.long)] for tensor in self.bank.values()]

    def pack(self, sequences, tail=0):
        tokens = self.gather([[token for tokens in sequences for token in tokens] + [0] * tail])
        return tokens, boundaries(*map(len, sequences))


@dataclass
class Request:
    tokens: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    furthest: int = 0

    def copy(self):
        return Request([*self.tokens], [*self.outputs], self.furthest)


class Server:
    """Serves requests at random, and keeps what each has accepted."""

    def __init__(self, case, seed):
        self.case, self.draw, self.tokens = case, random.Random(seed), Tokens(case)
        size = det.delta_rule_det_slot_bytes(*self.tokens.gather([[]]), case.rollback)
        self.memory = torch.full((5, size + 48), 0xFF, dtype=torch.uint8)
        self.pool = self.memory[:, 16 : 16 + size]
        self.requests, self.finished, self.states = [Request() for _ in self.pool], [], []

    def draw_length(self):
        drafts = self.draw.randint(1, self.case.rollback + 1)
        return self.draw.choice((0, 1, 1, 1, drafts, drafts, drafts, 15, 17, 64, 70, 150))

    def draw_tokens(self, length):
        """The tokens of a call, and how many of them are accepted."""
        draw = self.draw
        tokens = draw.choices(range(BANK), k=length)
        if draw.random() < 0.2:
            tokens = tokens[:1] * length  # Equal keys take further terms.
        kept = length - draw.randint(0, min(length, self.case.rollback))
        if kept < length and draw.random() < 0.6:
            tokens[draw.randrange(kept, length)] = BANK + draw.randrange(10)
        return tokens, kept

    def shuffle_requests(self):
        """Forks one, ends one, or takes back tokens that an earlier call accepted."""
        source, slot = self.draw.sample(range(len(self.pool)), 2)
        request, event = self.requests[slot], self.draw.random()
        self.finished.append(request.copy())
        if event < 0.3:
            self.pool[slot] = self.pool[source]
            self.requests[slot] = self.requests[source].copy()
        elif event < 0.4 or len(request.tokens) > 250:
            self.requests[slot] = Request()
        else:
            least = max(request.furthest - self.case.rollback, 0)
            kept = self.draw.randint(least, len(request.tokens))
            del request.tokens[kept:], request.outputs[kept:]

    def call(self):
        draw, case = self.draw, self.case
        slots = draw.sample([-1, *range(len(self.pool))], draw.randint(1, 4))
        length = self.draw_length()
        drawn = [self.draw_tokens(self.draw_length() if case.packed else length) for _ in slots]
        sequences = [tokens for tokens, _ in drawn]
        tail = draw.choice((0, 3)) if case.packed else 0
        inputs, edges = (
            self.tokens.pack(sequences, tail)
            if case.packed
            else (self.tokens.gather(sequences), None)
        )
        positions = [len(self.requests[slot].tokens) if slot >= 0 else -7 for slot in slots]
        before = self.memory.clone()
        results = det.extend_delta_rule_det(
            *inputs,
            self.pool,
            torch.tensor(slots, dtype=torch.int32),
            torch.tensor(positions),
            edges,
            case.rollback,
            **self.get_options(len(slots)),
        )
        o, states = results if case.states else (results, None)
        *outputs, padding = o.flatten(0, 1).split([*map(len, sequences), tail])
        assert not padding.any()
        for number, (slot, (tokens, kept)) in enumerate(zip(slots, drawn, strict=True)):
            if slot < 0:
                assert not outputs[number].any()
                continue
            request = self.requests[slot]
            if tokens:
                before[slot, 16:-32] = self.pool[slot]
                reached = len(request.tokens) + len(tokens)
                request.furthest = max(request.furthest, reached) if request.tokens else reached
            request.tokens += tokens[:kept]
            request.outputs += outputs[number][:kept]
            if case.states and kept == len(tokens):
                self.states.append(([*request.tokens], states[number]))
        assert torch.equal(self.memory, before), "a call wrote outside its own slots"

    def get_options(self, count):
        if not self.case.states:
            return self.tokens.options
        first = self.tokens.state.repeat(count, 1, 1, 1)
        return self.tokens.options | {"initial_state": first, "output_final_state": True}

    def train(self, sequences):
        inputs, edges = self.tokens.pack(sequences)
        options = self.get_options(len(sequences))
        chunked = det.chunk_kda_det if self.case.kda else det.chunk_gated_delta_rule_det
        return chunked(*inputs, cu_seqlens=edges, segment=None, **options)

    def check(self):
        requests = [request for request in self.finished + self.requests if request.tokens]
        got = torch.stack([output for request in requests for output in request.outputs])
        assert got.isfinite().all()
        assert_same_bits(got, self.train([request.tokens for request in requests])[0][0])
        if self.case.states:
            sequences, states = zip(*self.states, strict=True)
            assert_same_bits(torch.stack(states), self.train(sequences)[1])


def serve_at_random(case, calls, seed=0):
    server = Server(case, seed)
    for _ in range(calls):
        server.call()
        if server.draw.random() < 0.5:
            server.shuffle_requests()
    server.check()


CASES = {
    "bf16": Case(BF16, 4),
    "f16": Case(F16, 20, fused=False, packed=False),
    "f32": Case(F32, 0, (24, 40), (2, 2), states=True),
    "kda": Case(BF16, 2, (32, 32), kda=True),
    "kda-f16": Case(F16, 2, (128, 128), (1, 1), states=True, kda=True),
    "wide": Case(BF16, 3, (128, 256), (1, 1), states=True),
    "ragged": Case(BF16, 1, (128, 72), (1, 1), states=True),
    "far": Case(F16, 70, (128, 128), (1, 1)),
    "f32-drafts": Case(F32, 5, (128, 128), (1, 1), fused=False),
}


@sweep(name=["kda-f16", "wide", "far", "f32-drafts"])
@pytest.mark.parametrize("name", CASES)
def test_the_cpu_gives_the_chunked_bits(name):
    for seed in range(3):
        serve_at_random(CASES[name], 80, seed)


@sweep(name=["kda-f16", "wide", "far", "f32-drafts"])
@sweep(name=["bf16", "f32", "kda", "ragged"], target=["sm_90a,mma"])
@sweep(name=["f16", "f32", "kda", "ragged"], target=["sm_90a,wgmma"])
@sweep(name=["bf16", "f16", "kda"], target=["sm_86,mma"])
@pytest.mark.parametrize("target", ["sm_86,mma", "sm_90a,mma", "sm_90a,wgmma"])
@pytest.mark.parametrize("name", CASES)
def test_the_emulator_gives_the_chunked_bits(name, target):
    with emulate(*target.split(","), seed=1):
        serve_at_random(CASES[name], 20)


@pytest.mark.parametrize("name", CASES)
def test_a_gpu_gives_the_chunked_bits(gpu, name):
    with gpu.use(), torch.device(gpu.device):
        serve_at_random(CASES[name], 10 if gpu.target else 300)


def test_the_sign_of_a_zero_does_not_depend_on_later_tokens():
    k, gates = torch.eye(64)[None, :, None], torch.ones(1, 64, 1)
    tokens = k * 1e-10, k, torch.full_like(k, -1e-30), gates * 0, gates
    pool = torch.zeros(1, det.delta_rule_det_slot_bytes(*tokens), dtype=torch.uint8)
    zero = torch.tensor([0])
    got = det.extend_delta_rule_det(*(x[:, :1] for x in tokens), pool, zero, zero)
    assert_same_bits(got, det.chunk_gated_delta_rule_det(*tokens)[0][:, :1])


class Session:
    """Three slots that have each had 40 tokens. It shares the programs of a case above."""

    def __init__(self):
        self.server = server = Server(CASES["bf16"], 0)
        self.pool, self.tokens = server.pool, server.tokens
        self.extend([0, 1, 2], [0, 0, 0], [range(40)] * 3)

    def arrange(self, slots, positions, sequences=None):
        inputs, edges = self.tokens.pack(sequences or [[40]] * len(slots))
        named = dict(zip(PER_TOKEN, inputs, strict=True)) | self.tokens.options
        named |= {"slots": torch.tensor(slots, dtype=torch.int32), "pool": self.pool}
        return named | {
            "positions": torch.tensor(positions),
            "cu_seqlens": edges,
            "max_rollback": 4,
        }

    def extend(self, slots, positions, sequences=None, **others):
        return det.extend_delta_rule_det(**self.arrange(slots, positions, sequences) | others)


BAD_CALLS = [
    ([0, 1, 1], [40, 40, 40], "a slot of its own"),
    ([0, 5], [40, 0], "one of the pool's 5 slots"),
    ([0, -2], [40, 0], "one of the pool's 5 slots"),
    ([0, 1], [40, 41], "'positions' has 41 .* from 36 to 40"),
    ([0, 1], [40, 35], "'positions' has 35 .* from 36 to 40"),
    ([0, 1], [40, -1], "'positions' cannot be negative"),
    ([0, 3], [40, 40], "'pool' has no sequence in slot 3"),
]


def test_a_bad_call_is_refused_and_changes_no_slot():
    session = Session()
    before, size = session.pool.clone(), session.pool.shape[1]
    shifted = session.server.memory[:, 8 : 8 + size]
    changes = [
        ({"max_rollback": 0}, "'pool' must have rows of"),
        ({"max_rollback": 257}, "'max_rollback' must be from 0 to 256"),
        ({"pool": session.pool.view(torch.int32)}, "'pool' must be torch.uint8"),
        ({"pool": shifted}, "'pool' must have dense rows that start at multiples of 16"),
        ({"use_qk_l2norm_in_kernel": False}, "'pool' has no sequence in slot 0"),
        ({"out": torch.empty(1, 2, 2, 64, dtype=BF16)}, "'out' must have the shape"),
    ]
    for slots, positions, message in BAD_CALLS:
        with pytest.raises(ValueError, match=message):
            session.extend(slots, positions)
    for change, message in changes:
        with pytest.raises(ValueError, match=message):
            session.extend([0], [40], **change)
    assert torch.equal(session.pool, before)


def test_a_call_may_end_past_the_last_position_but_not_start_there():
    session, shift = Session(), 2**31 - 64
    # Each value head has a header: a stamp, and the least and the furthest position.
    session.pool[0, :24].view(torch.int32).view(2, 3)[:, 1:] += shift
    want = session.extend([1], [40], [range(40, 100)])
    assert_same_bits(session.extend([0], [shift + 40], [range(40, 100)]), want)
    with pytest.raises(ValueError, match="'positions' must be below 2\\^31"):
        session.extend([0], [shift + 100])
    with pytest.raises(ValueError, match=f"from {shift + 96} to {shift + 100}"):
        session.extend([0], [40])


@pytest.mark.parametrize("length", [1, 150])
def test_a_gpu_gives_a_bad_sequence_nan_and_harms_no_slot(gpu, length):
    gpu.needs_hardware("the host checks its memory")
    with gpu.use(), torch.device(gpu.device):
        for slots, positions, _ in BAD_CALLS:
            session = Session()
            before = session.pool.clone()
            o = session.extend(slots, positions, [range(length)] * len(slots))[0]
            assert o[:length].isfinite().all()
            assert o[length:].isnan().all()
            assert torch.equal(session.pool[1:], before[1:])


def test_a_graph_replays_drafts(gpu):
    gpu.needs_hardware("it has no graphs")
    with gpu.use(), torch.device(gpu.device):
        session, graph = Session(), torch.cuda.CUDAGraph()
        arguments = session.arrange([0, 1], [40, 40], [range(40, 45)] * 2)
        with torch.cuda.graph(graph):
            got = det.extend_delta_rule_det(**arguments)
        want = session.server.train([range(100)])[0][0]
        for position in range(40, 90, 3):
            later = session.arrange([2, 1], [position] * 2, [range(position, position + 5)] * 2)
            for name in (*PER_TOKEN, "slots", "positions"):
                arguments[name].copy_(later[name])
            graph.replay()
            assert_same_bits(got[0], want[position : position + 5].repeat(2, 1, 1))


def test_torch_counts_it_compiles_it_and_has_no_gradient_for_it():
    session = Session()
    want = session.server.train([range(41)])[0][:, 40:]
    arguments = session.arrange([0], [40])
    with FlopCounterMode(display=False) as counter:
        out = torch.empty_like(want)
        assert det.extend_delta_rule_det(**arguments, out=out) is out
    assert_same_bits(out, want)
    assert counter.get_total_flops() == 6 * 2 * 64 * 64

    compiled = torch.compile(det.extend_delta_rule_det, fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(**session.arrange([1], [40])), want)
    session.extend([1], [41])

    arguments["v"].requires_grad_()
    with pytest.raises(RuntimeError, match="has no gradient"):
        det.extend_delta_rule_det(**arguments).sum().backward()


def test_a_slot_is_small():
    inputs = delta_rule_inputs(BF16, [0], heads=(16, 32), sizes=(128, 128))
    tokens = [inputs[name] for name in PER_TOKEN]
    for place in (contextlib.nullcontext(), emulate("sm_80"), emulate("sm_90a", "wgmma")):
        with place:
            assert det.delta_rule_det_slot_bytes(*tokens, 4) <= 1.85 * 32 * 128 * 128 * 4


@on_host
def test_the_convolution_starts_afresh_and_rolls_back(backend):
    draw, rollback = random.Random(0), 3
    torch.manual_seed(0)
    x, weight = torch.randn(1, 60, 48).to(BF16), torch.randn(48, 4).to(BF16)
    want, _ = det.causal_conv1d_det(x, weight, activation="silu")
    ring, position = torch.full((1, 48, 3 + rollback), torch.nan, dtype=BF16), 0
    while position < 50:
        kept = draw.choice((1, 1, 2, 9)) if position > 3 else 1
        drafts = torch.full((1, draw.randint(0, rollback), 48), torch.nan, dtype=BF16)
        y, _ = det.causal_conv1d_update_det(
            torch.cat([x[:, position : position + kept], drafts], 1),
            ring,
            weight=weight,
            activation="silu",
            cache_seqlens=torch.tensor([position]),
            fresh_at_zero=True,
        )
        assert_same_bits(y[:, :kept], want[:, position : position + kept])
        position += kept


def test_the_example_samples_with_the_trainers_bits(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example"])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(EXAMPLES / "sample_with_trainer_bits.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert stop.value.code == 0, printed
    assert "logits: 0 of" in printed
    assert " 0 drafts" not in printed
