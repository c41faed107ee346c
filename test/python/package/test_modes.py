"""The two routes, the rules that keep them apart, and `segment`."""

import inspect
import pickle
import re

import pytest
import torch
from harness import assert_all_same_bits, assert_same_bits
from judge import (
    CHUNK,
    FUSED,
    check,
    differentiate,
    expect_conv,
    expect_rule,
    leaves,
    on_hardware,
    rule,
    with_raw_gates,
)
from programs import BF16, F32, conv_inputs, delta_rule_inputs, without
from sweeps import emulator_sweep
from test_torch import Calls

import gdnjit
from gdnjit import det, nondet
from gdnjit.compat import causal_conv1d, fla
from gdnjit.testing import emulate, use_schedule

FUNCTIONS = [name for name in det.__all__ if name.islower()]
#: They plan or count, and launch nothing.
QUERIES = [name for name in FUNCTIONS if re.search("bytes|partition|context", name)]
#: The point of `extend` is its bits, so it has no other mode.
ONLY_DET = ["delta_rule_det_slot_bytes", "extend_delta_rule_det"]
TWINNED = [name for name in FUNCTIONS if name not in ONLY_DET]
COMPUTING = [name for name in TWINNED if name not in QUERIES]


def get_twin(name):
    return getattr(nondet, re.sub("_det|Det", "", name))


def make_calls():
    """Arguments for each entry on one device."""
    conv, rule = conv_inputs(F32, (4, 4), packed=False), delta_rule_inputs(F32, (4, 5))
    return {
        "causal_conv1d_det": conv,
        "causal_conv1d_update_det": without(conv, "initial_state")
        | {"cache": conv["initial_state"]},
        "chunk_gated_delta_rule_det": rule,
        "recurrent_gated_delta_rule_det": rule,
    }


@pytest.fixture
def torch_flag():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


# Names


def test_every_name_of_det_carries_det_and_none_is_an_alias():
    for module in (det, nondet):
        assert [name for name in dir(module) if name[0] != "_"] == sorted(module.__all__)
    assert all(re.search(r"_det(_|$)|[a-z]Det[A-Z]", name) for name in det.__all__)
    twins = [re.sub("_det|Det", "", name) for name in det.__all__ if name not in ONLY_DET]
    assert sorted(nondet.__all__) == sorted(twins)
    everything = [getattr(module, name) for module in (det, nondet) for name in module.__all__]
    assert [value.__name__ for value in everything] == det.__all__ + nondet.__all__
    assert all(pickle.loads(pickle.dumps(value)) is value for value in everything)
    assert not set(det.__all__ + nondet.__all__) & set(dir(gdnjit))


def test_no_type_of_one_mode_passes_for_the_others():
    for name in set(det.__all__) - set(FUNCTIONS):
        assert not issubclass(getattr(det, name), get_twin(name))
        assert not issubclass(get_twin(name), getattr(det, name))


@pytest.mark.parametrize("name", TWINNED)
def test_the_signatures_differ_by_the_keyword_alone(name):
    ours = inspect.signature(getattr(det, name)).parameters
    theirs = dict(inspect.signature(get_twin(name)).parameters)
    keyword = theirs.pop("deterministic")
    assert keyword.kind is keyword.KEYWORD_ONLY
    assert keyword.default is (False if name in QUERIES else keyword.empty)
    assert theirs == ours
    assert not {"mode", "deterministic"} & ours.keys()


# Dispatch


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("value", [False, True])
def test_det_takes_no_keyword(name, value):
    with pytest.raises(TypeError, match="'deterministic'"):
        getattr(det, name)(deterministic=value)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_wrong_call_names_the_function_that_was_called(name):
    with pytest.raises(TypeError, match=rf"^{name}\(\) (got an unexpected|missing)"):
        getattr(det, name)(mood=1)


@pytest.mark.parametrize("name", COMPUTING)
def test_nondet_needs_consent_from_the_caller_and_from_torch(name, torch_flag):
    with pytest.raises(TypeError, match="'deterministic'"):
        get_twin(name)()
    for value in (True, None, 0):
        with pytest.raises(ValueError, match="'deterministic' must be False"):
            get_twin(name)(deterministic=value)
    torch_flag(True)
    with pytest.raises(RuntimeError, match="use_deterministic_algorithms"):
        get_twin(name)(deterministic=False)


def test_torchs_flag_stops_a_later_backward_or_only_warns(torch_flag):
    inputs = leaves(make_calls()["causal_conv1d_det"])
    y, _ = nondet.causal_conv1d(**inputs, deterministic=False)
    torch_flag(True)
    with pytest.raises(RuntimeError, match="use_deterministic_algorithms"):
        y.sum().backward()
    assert nondet.causal_conv1d_workspace_bytes(**inputs) > 0
    torch_flag(True, warn_only=True)
    with pytest.warns(UserWarning, match="not deterministic"):
        nondet.causal_conv1d(**inputs, deterministic=False)


@pytest.mark.parametrize("flag", [False, True])
def test_det_and_the_drop_ins_never_take_the_other_route(flag, torch_flag, monkeypatch):
    monkeypatch.setenv("CAUSAL_CONV1D_DETERMINISTIC", "0")
    torch_flag(flag)
    arguments = make_calls()
    conv = without(arguments["causal_conv1d_det"], "initial_state")
    with Calls() as calls:
        for name, inputs in arguments.items():
            getattr(det, name)(**inputs)
        differentiate(rule(CHUNK, deterministic=False), arguments["chunk_gated_delta_rule_det"])
        differentiate(lambda **x: fla.causal_conv1d(**x)[:1], conv)
        differentiate(lambda x, **rest: [causal_conv1d.causal_conv1d_fn(x.mT, **rest)], conv)
    assert len(calls.ours) == 10
    assert all(operator.name().endswith("_det") for operator, _ in calls.ours)


def test_nondet_never_takes_the_other_route():
    with Calls() as calls:
        for name, inputs in make_calls().items():
            if "update" in name:
                get_twin(name)(**inputs, deterministic=False)
            else:
                differentiate(rule(get_twin(name), deterministic=False), inputs)
    assert len(calls.ours) == 7
    assert all(operator.name().endswith("_nondet") for operator, _ in calls.ours)


@pytest.mark.parametrize("name", ["chunk_gated_delta_rule", "recurrent_gated_delta_rule"])
@emulator_sweep
def test_the_delta_rule_of_nondet_has_other_bits_and_the_same_accuracy(backend, name):
    # The chunked form's multiply-adds are fused in both modes, so it differs where it is cut.
    lengths = (1100 if "chunk" in name else 70, 0, 9)
    inputs = with_raw_gates(delta_rule_inputs(F32, lengths, sizes=(16, 16)))
    function = rule(getattr(nondet, name), deterministic=False, **FUSED)
    got = check(function, lambda **x: expect_rule(**x, **FUSED), inputs)
    assert not torch.equal(got["output"], getattr(det, f"{name}_det")(**inputs, **FUSED)[0])


def test_the_convolution_of_nondet_needs_less_workspace(backend):
    function = rule(nondet.causal_conv1d, deterministic=False, activation="silu")
    inputs = conv_inputs(F32, (300, 0, 9), channels=24)
    check(function, lambda **x: expect_conv(**x, activation="silu"), inputs)
    inputs = conv_inputs(F32, [300] * 40, channels=24)
    options = {"activation": "silu", "output_final_state": True}
    exact = det.causal_conv1d_det_workspace_bytes(**inputs, **options)
    assert nondet.causal_conv1d_workspace_bytes(**inputs, **options) < exact / 10


@on_hardware
def test_compiled_entries_keep_the_rules(backend, torch_flag):
    torch.compiler.reset()
    inputs = make_calls()["causal_conv1d_det"]
    want, _ = det.causal_conv1d_det(**inputs)
    options = {"fullgraph": True, "backend": "aot_eager"}
    assert_same_bits(torch.compile(det.causal_conv1d_det, **options)(**inputs)[0], want)
    compiled = torch.compile(nondet.causal_conv1d, **options)
    torch.testing.assert_close(compiled(**inputs, deterministic=False)[0], want)
    torch_flag(True)
    with pytest.raises(RuntimeError, match="use_deterministic_algorithms"):
        compiled(**inputs, deterministic=False)


# Segments


@on_hardware
@pytest.mark.parametrize("name", ["chunk_gated_delta_rule_det", "recurrent_gated_delta_rule_det"])
def test_a_segment_length_reaches_the_kernels(backend, name):
    inputs, entry = delta_rule_inputs(F32, (300, 20)), getattr(det, name)
    cut = check(rule(entry, segment=64), expect_rule, inputs)
    whole = differentiate(rule(entry, segment=None), inputs)
    assert torch.equal(cut["output"], whole["output"]) == ("recurrent" in name)
    assert not torch.equal(cut["k"], whole["k"])
    assert_all_same_bits(differentiate(rule(entry, segment=192), inputs), whole)


def test_auto_makes_no_cut(backend):
    inputs = delta_rule_inputs(BF16, [2 * 4096 + 64], heads=(1, 1), sizes=(16, 16))
    # A state that outlives a segment, so that a cut shows.
    inputs["g"] /= 1000
    inputs["beta"] /= 1000
    entry = det.chunk_gated_delta_rule_det
    want = rule(entry, segment=None)(**inputs)[1]
    assert_same_bits(rule(entry)(**inputs)[1], want)
    assert_same_bits(rule(CHUNK)(**inputs)[1], want)
    assert not torch.equal(rule(entry, segment=4096)(**inputs)[1], want)


@pytest.mark.parametrize("segment", [0, -64, 96, 2**24 + 64, 64.0, True, "64", "Auto"])
def test_a_bad_segment_is_refused(segment):
    for name, inputs in make_calls().items():
        with pytest.raises(ValueError, match="'segment'"):
            getattr(det, name)(**inputs, segment=segment)
        with pytest.raises(ValueError, match="'segment'"):
            get_twin(name)(**inputs, segment=segment, deterministic=False)


# Schedules


def test_use_schedule_reaches_an_emulator_and_leaves_the_cpu_alone():
    inputs = make_calls()["causal_conv1d_det"]
    want, _ = det.causal_conv1d_det(**inputs)
    with use_schedule("tensor"):
        assert_same_bits(det.causal_conv1d_det(**inputs)[0], want)
        with emulate("sm_80"), pytest.raises(ValueError, match="no schedule 'tensor'"):
            det.causal_conv1d_det(**inputs)
    with emulate("sm_80", "tensor"):
        with use_schedule("mma"):
            y, _ = det.causal_conv1d_det(**leaves(inputs))
        y.sum().backward()
    with pytest.raises(ValueError, match="'name'"), use_schedule("mma,0"):
        pass
