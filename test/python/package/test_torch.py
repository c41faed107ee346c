"""The operators as citizens of PyTorch: autograd, autocast, checkpoints, compilers and streams."""

import functools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import assert_all_same_bits, assert_same_bits
from judge import (
    CHUNK,
    FUSED,
    RECURRENT,
    both_forms,
    check,
    differentiate,
    expect_rule,
    leaves,
    on_hardware,
    rule,
    with_raw_gates,
)
from programs import BF16, F32, boundaries, conv_inputs, delta_rule_inputs, without
from sweeps import emulator_sweep
from torch._inductor import config as inductor_config
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import gdnjit
from gdnjit import det
from gdnjit.compat import causal_conv1d, fla
from gdnjit.testing import emulate

on_gpu = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
needs_gcc = pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs g++")
compilers = pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=needs_gcc)]
)


@pytest.fixture(autouse=True)
def fresh_compiler(tmp_path, monkeypatch):
    """Inductor's cache would not notice that a fake or a backward has changed."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    # Its probes of the CPU, and its precompiled headers, would take half a minute.
    options = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    with inductor_config.patch(options):
        yield


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ours, self.others = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "gdnjit":
            self.ours.append((operator, args))
        else:
            self.others.append(operator.overloadpacket.__name__)
        return operator(*args, **kwargs or {})


def mixer(x, weight, g, beta, A_log, dt_bias, cu_seqlens):
    """A layer, whose q, k and v are views of the convolution's output."""
    y, _ = fla.causal_conv1d(x, weight, activation="silu", cu_seqlens=cu_seqlens)
    q, k, v = (torch.unflatten(t, 2, (-1, 16)) for t in y.split([16, 16, 32], 2))
    gates = {"A_log": A_log, "dt_bias": dt_bias}
    return CHUNK(q, k, v, g, beta, cu_seqlens=cu_seqlens, **gates, **FUSED, output_final_state=True)


def mixer_inputs(*lengths, dtype=F32):
    gates = with_raw_gates(delta_rule_inputs(dtype, lengths))
    inputs = conv_inputs(dtype, lengths, channels=64) | without(gates, "q", "k", "v")
    return without(inputs, "bias", "initial_state")


def decode(x, weight, g, beta, window, pool, slots):
    y = causal_conv1d.causal_conv1d_update(x, window, weight, None, "silu", None, slots)
    q, k, v = (torch.unflatten(t, 2, (-1, 16)) for t in y[:, None].split([16, 16, 32], 2))
    options = {"ssm_state_indices": slots, "use_qk_l2norm_in_kernel": True}
    return RECURRENT(q, k, v, g=g, beta=beta, initial_state=pool, **options)[0]


def decode_inputs(*slots):
    torch.manual_seed(0)
    return {
        "x": torch.randn(len(slots), 64),
        "weight": torch.randn(64, 4),
        "g": -torch.rand(len(slots), 1, 2),
        "beta": torch.rand(len(slots), 1, 2),
        "window": torch.randn(7, 64, 3),
        "pool": torch.randn(7, 2, 16, 16),
        "slots": torch.tensor(slots, dtype=torch.int32),
    }


def samples(x, weight, seq_idx):
    y = causal_conv1d.causal_conv1d_fn(x.mT, weight, seq_idx=seq_idx, activation="silu")
    return [fla.l2norm(y.mT)]


def samples_inputs(length):
    inputs = conv_inputs(F32, (length, length), packed=False, channels=16)
    ids = (torch.arange(length) // 4 - 1).expand(2, length).contiguous()
    return without(inputs, "bias", "initial_state") | {"seq_idx": ids}


@on_hardware
def test_every_operator_passes_opcheck(backend):
    with Calls() as calls:
        differentiate(mixer, mixer_inputs(5, 9))
        differentiate(samples, samples_inputs(9))
        differentiate(rule(RECURRENT), delta_rule_inputs(F32, (3, 4)))
        det.causal_conv1d_det(**leaves(conv_inputs(F32, (3, 4))), output_final_state=True)
        decode(**decode_inputs(2, -1, 0))
        tokens = without(delta_rule_inputs(F32, [3], packed=False), "initial_state").values()
        pool = torch.zeros(2, det.delta_rule_det_slot_bytes(*tokens), dtype=torch.uint8)
        det.extend_delta_rule_det(*tokens, pool, torch.tensor([1]), torch.tensor([0]))
        norm = {"x": torch.randn(3, 16), "gate": torch.randn(3, 16), "weight": torch.randn(16)}
        differentiate(lambda **inputs: [det.gated_rms_norm_det(**inputs)], norm)
    twins = [
        (getattr(torch.ops.gdnjit, name.removeprefix("gdnjit::")[:-3] + "nondet").default, args)
        for name, args in {operator.name(): args for operator, args in calls.ours}.items()
        if "extend" not in name
    ]
    registered = {n for n in torch._C._dispatch_get_all_op_names() if n.startswith("gdnjit::")}
    # It only carries a count of FLOPs.
    registered.discard("gdnjit::compiled_program")
    assert {operator.name() for operator, _ in calls.ours + twins} == registered
    for operator, arguments in calls.ours + twins:
        arguments = [
            a.detach().requires_grad_(a.requires_grad) if torch.is_tensor(a) else a
            for a in arguments
        ]
        torch.library.opcheck(operator, tuple(arguments))


@on_hardware
@compilers
def test_one_compiled_graph_serves_every_length(backend, compiler):
    compiled = torch.compile(mixer, fullgraph=True, dynamic=True, backend=compiler)
    for turn, lengths in enumerate([(30, 7), (3, 70, 0, 9), (100, 1, 2)]):
        inputs = mixer_inputs(*lengths)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            got = differentiate(compiled, inputs)
        assert_all_same_bits(got, differentiate(mixer, inputs))


@on_hardware
def test_seq_idx_and_the_norm_compile(backend):
    compiled = torch.compile(samples, fullgraph=True, dynamic=True, backend="aot_eager")
    for turn, length in enumerate((9, 23)):
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            got = differentiate(compiled, samples_inputs(length))
        assert_all_same_bits(got, differentiate(samples, samples_inputs(length)))


@on_hardware
@compilers
def test_a_compiled_decode_step_changes_the_pools(backend, compiler):
    compiled = torch.compile(decode, fullgraph=True, dynamic=True, backend=compiler)
    for slots in ((5, 0, 3), (1, -1, 6, 2, 0)):
        got, want = decode_inputs(*slots), decode_inputs(*slots)
        assert_same_bits(compiled(**got), decode(**want))
        assert_all_same_bits(got, want)
        assert not torch.equal(got["pool"], decode_inputs(*slots)["pool"])


def test_meta_tensors_give_shapes_and_compile_nothing():
    before = gdnjit.cache_info()
    inputs = {name: t.to("meta") for name, t in mixer_inputs(5, 9, dtype=BF16).items()}
    o, state = mixer(**leaves(inputs))
    o.sum().backward()
    assert (o.shape, o.dtype, o.device.type) == ((1, 14, 2, 16), BF16, "meta")
    assert (state.shape, state.dtype) == ((2, 2, 16, 16), F32)
    assert gdnjit.cache_info() == before


@pytest.mark.parametrize("reentrant", [False, True])
@emulator_sweep(reentrant=[True])
def test_checkpointing_gives_the_same_bits(backend, reentrant):
    def gradients(function):
        inputs = leaves(mixer_inputs(20, 9, dtype=BF16))
        function(*(inputs[n] for n in mixer.__code__.co_varnames[:7]))[0].square().sum().backward()
        return {name: t.grad for name, t in inputs.items() if t.requires_grad}

    want = gradients(mixer)
    checkpointed = functools.partial(checkpoint, mixer, use_reentrant=reentrant)
    assert_all_same_bits(gradients(checkpointed), want)


@on_hardware
def test_autocast_keeps_types_that_agree_and_reconciles_the_others(backend):
    inputs = delta_rule_inputs(BF16, (20, 9))
    want = differentiate(rule(CHUNK), inputs)
    wide = delta_rule_inputs(F32, (20, 9))
    with torch.autocast(inputs["q"].device.type, BF16):
        got = differentiate(rule(CHUNK), inputs | {n: inputs[n].float() for n in "qk"})
        untouched = differentiate(rule(CHUNK), wide)
    assert_all_same_bits(got, want | {name: want[name].float() for name in "qk"})
    assert_all_same_bits(untouched, differentiate(rule(CHUNK), wide))


@on_hardware
def test_only_the_inputs_are_saved_and_no_view_is_copied(backend):
    inputs, saved = leaves(mixer_inputs(70, 9)), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with hooks, Calls() as calls:
        mixer(**inputs)
    assert set(calls.others) <= {"split_with_sizes", "view", "detach"}
    storages = {t.untyped_storage().data_ptr() for t in saved}
    # The one more is the convolution's output.
    assert len(storages - {t.untyped_storage().data_ptr() for t in inputs.values()}) == 1


@on_hardware
@both_forms
def test_only_the_wanted_gradients_are_made(backend, form):
    inputs = delta_rule_inputs(F32, (20, 9))
    want = differentiate(rule(form), inputs)
    some = {name: inputs[name] for name in ("k", "initial_state")}
    with Calls() as calls:
        got = differentiate(rule(form, **without(inputs, *some)), some)
    backward, arguments = calls.ours[-1]
    pairs = zip(backward._schema.arguments, arguments, strict=True)
    assert [a.name for a, value in pairs if value is F32] == ["dk", "dinitial_state"]
    assert_all_same_bits(got, {name: want[name] for name in got})


@on_hardware
@pytest.mark.parametrize("used", [0, 1], ids=["output", "state"])
def test_a_loss_may_use_one_result_alone(backend, used):
    def of(function):
        # The zeros give `check` an output, whose gradient leads nowhere.
        def results(**inputs):
            o, state = function(**inputs)
            return (torch.zeros_like(o), state) if used else (o,)

        return results

    check(of(rule(CHUNK)), of(expect_rule), delta_rule_inputs(F32, (20, 9)))


def test_a_second_derivative_is_refused():
    inputs = leaves(delta_rule_inputs(F32, (20, 9)))
    (dq,) = torch.autograd.grad(CHUNK(**inputs)[0].sum(), inputs["q"], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        dq.sum().backward()


def test_a_tangent_is_refused():
    inputs = delta_rule_inputs(F32, (20, 9))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        CHUNK(**inputs | {"q": forward_ad.make_dual(inputs["q"], inputs["k"])})


@on_hardware
def test_autograd_sees_a_state_change_in_place(backend):
    inputs = decode_inputs(2, 0)
    for name in ("window", "pool"):
        loss = (torch.ones((), requires_grad=True) * inputs[name]).sum()
        decode(**inputs)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    o = decode(**inputs | {"weight": inputs["weight"].requires_grad_()})
    assert not inputs["pool"].requires_grad
    with pytest.raises(RuntimeError, match="in place, and has no gradient"):
        o.sum().backward()


@on_hardware
def test_inference_mode(backend):
    want = decode_inputs(2, 0)
    output = decode(**want)
    outside = decode_inputs(2, 0)
    with torch.inference_mode():
        for inputs in (decode_inputs(2, 0), outside):
            assert_same_bits(decode(**inputs), output)
            assert_all_same_bits(inputs, want)
    assert outside["pool"]._version == 1


def test_a_lazily_negated_view_is_read_as_its_values():
    inputs = delta_rule_inputs(F32, (20, 9))
    negated = inputs | {"v": (-inputs["v"])._neg_view()}
    assert_same_bits(rule(CHUNK)(**negated)[0], rule(CHUNK)(**inputs)[0])


def test_threads_may_call_at_once():
    cases = [mixer_inputs(20 + 9 * n, 9) for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(functools.partial(differentiate, mixer), cases))
    for inputs, got in zip(cases, results, strict=True):
        assert_all_same_bits(got, differentiate(mixer, inputs))


class TestEmulate:
    """Tensor cores round otherwise than the CPU, so the bits tell where a call ran."""

    @pytest.fixture(autouse=True)
    def references(self):
        self.inputs = mixer_inputs(20, 9, dtype=BF16)
        self.on_cpu = self.finish(*self.start(mixer))
        with emulate("sm_80"):
            self.emulated = self.finish(*self.start(mixer))
        for name in ("output", "x"):
            assert not torch.equal(self.on_cpu[name], self.emulated[name])

    def start(self, function):
        inputs = leaves(self.inputs)
        return inputs["x"], function(**inputs)[0]

    def finish(self, x, o):
        o.square().sum().backward()
        return {"output": o.detach(), "x": x.grad}

    @pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
    def test_a_backward_follows_its_forward(self, compiled):
        function = torch.compile(mixer, fullgraph=True, backend="aot_eager") if compiled else mixer
        plain = self.start(function)
        with emulate("sm_80", "mma", seed=3):
            later, elsewhere = self.start(function), self.start(function)
            assert_all_same_bits(self.finish(*plain), self.on_cpu)
        assert_all_same_bits(self.finish(*later), self.emulated)
        with ThreadPoolExecutor(1) as pool:
            assert_all_same_bits(pool.submit(self.finish, *elsewhere).result(), self.emulated)
        assert_all_same_bits(self.finish(*self.start(function)), self.on_cpu)

    def test_it_ends_with_its_block_and_keeps_to_its_thread(self):
        with pytest.raises(KeyError), emulate("sm_80"), ThreadPoolExecutor(1) as pool:
            other = pool.submit(self.start, mixer).result()
            with emulate("sm_90a"):
                pass
            assert_same_bits(self.start(mixer)[1].detach(), self.emulated["output"])
            raise KeyError
        assert_all_same_bits(self.finish(*other), self.on_cpu)
        assert_all_same_bits(self.finish(*self.start(mixer)), self.on_cpu)

    def test_bad_arguments(self):
        for name, arguments in (
            ("target", ["sm_70"]),
            ("target", ["cpu"]),
            ("schedule", ["sm_80", "a,b"]),
            ("schedule", ["sm_80", "simd"]),
            ("seed", ["sm_80", None, -1]),
        ):
            with pytest.raises(ValueError, match=name), emulate(*arguments):
                self.start(mixer)


@on_gpu
def test_a_cuda_graph_captures_a_training_step_and_a_decode_step(backend, gpu):
    """A wait for the device, or a launch on another stream, would end the capture."""
    gpu.needs_hardware("it has no graphs")

    def work(train, packed, serve):
        results = {}
        for function, inputs in ((mixer, train), (samples, packed)):
            variables = leaves(inputs)
            loss = function(**variables)[0].square().sum()
            (results[function.__name__],) = torch.autograd.grad(loss, variables["weight"])
        return results | {"decode": decode(**serve)}

    inputs = (mixer_inputs(30, 40), samples_inputs(9), decode_inputs(2, 0))
    work(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = work(*inputs)
    inputs[0]["cu_seqlens"].copy_(boundaries(5, 65))
    serve = {name: tensor.clone() for name, tensor in inputs[2].items()}
    graph.replay()
    assert_all_same_bits(got, work(*inputs[:2], serve))
    assert_all_same_bits(inputs[2], serve)
