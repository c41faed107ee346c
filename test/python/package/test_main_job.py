"""What users do most, on a GPU against the CPU: Qwen3.5's mixer, and a patched model.

Each test makes all its calls before it judges any, so that the GPU kit can compile them ahead.
"""

import contextlib
import copy
from itertools import pairwise
from statistics import median

import pytest
import torch
from delta_rule_gradients import LIMITS as GRADIENT_LIMITS
from harness import LIMITS, assert_all_same_bits, relative_error
from judge import CHUNK, FUSED, leaves
from programs import BF16, F16, boundaries

import gdnjit
from gdnjit.compat import fla

#: 32768 tokens.
RAGGED = [11000, 350, 6100, 37, 0, 2900, 4097, 800, 1, 1500, 129, 3300, 64, 2490]


def on(device, tensors):
    return {name: tensor.to(device) for name, tensor in tensors.items()}


class Mixer:
    """The convolution, and the delta rule on views of its output, with all activations fused."""

    def __init__(self, dtype, lengths, heads, size=128):
        self.dtype, self.heads, self.size = dtype, heads, size
        generator = torch.Generator().manual_seed(0)

        def draw(*shape):
            return torch.randn(shape, generator=generator).to(dtype)

        tokens, channels = sum(lengths), (2 * heads[0] + heads[1]) * size
        self.inputs = {
            "x": draw(1, tokens, channels),
            "weight": draw(channels, 4) / 2,
            "g": draw(1, tokens, heads[1]),
            "beta": draw(1, tokens, heads[1]),
            "A_log": torch.linspace(-6, -2, heads[1]),
            "dt_bias": torch.linspace(0.7, -0.8, heads[1]),
            "cu_seqlens": boundaries(*lengths),
            "upstream": draw(1, tokens, heads[1], size),
        }

    def run(self, inputs):
        """The output, and each input's gradient under its name."""
        given = leaves(inputs)
        upstream, edges = given.pop("upstream").detach(), given.pop("cu_seqlens")
        x, weight, g, beta, A_log, dt_bias = given.values()
        y, _ = fla.causal_conv1d(x, weight, activation="silu", cu_seqlens=edges)
        q, k, v = y.unflatten(2, (-1, self.size)).split([self.heads[0], *self.heads], 2)
        o, _ = CHUNK(q, k, v, g, beta, A_log=A_log, dt_bias=dt_bias, cu_seqlens=edges, **FUSED)
        gradients = torch.autograd.grad(o, list(given.values()), upstream)
        return {"output": o.detach(), **dict(zip(given, gradients, strict=True))}

    def check(self, got):
        """Gives the worst error, as a share of its limit."""
        got, want = on("cpu", got), self.run(self.inputs)
        ordinary, gates = GRADIENT_LIMITS[self.dtype]
        limits = dict.fromkeys(want, gates) | {"x": ordinary, "weight": ordinary}
        limits["output"] = LIMITS[self.dtype]
        shares = {name: relative_error(got[name], want[name]) / limits[name] for name in want}
        # One wrong chunk would vanish in the mean of a long row.
        for start, end in pairwise(self.inputs["cu_seqlens"].tolist()):
            for name in ("output", "x") if end - start >= 32 else ():
                heads = (t[name][0, start:end].flatten(1).split(self.size, 1) for t in (got, want))
                error = max(map(relative_error, *heads))
                shares[f"{name} of a head in tokens {start} to {end}"] = error / limits[name]
        worst = max(shares, key=shares.get)
        assert shares[worst] <= 1, {name: share for name, share in shares.items() if share > 1}
        return f"the worst error is {shares[worst]:.2f} of its limit, in {worst}"


def make_qwen_mixer(gpu):
    if gpu.target:
        return Mixer(BF16, [130, 0, 7], (2, 4))
    return Mixer(BF16, [2500, 0, 7, 1589], (16, 32))


def test_the_mixer(gpu, record_property):
    mixer = make_qwen_mixer(gpu)
    with gpu.use():
        first, second = (mixer.run(on(gpu.device, mixer.inputs)) for _ in range(2))
    record_property("note", mixer.check(first))
    assert_all_same_bits(second, first)


def test_the_driver_takes_every_tensor_map(gpu, record_property):
    """Without its map a kernel copies with its threads, which is right but slow."""
    mixer, before = make_qwen_mixer(gpu), gdnjit.testing.count_tensor_maps()
    with gpu.use():
        mixer.run(on(gpu.device, mixer.inputs))
    counts = {kind: n - before[kind] for kind, n in gdnjit.testing.count_tensor_maps().items()}
    record_property("note", ", ".join(f"{n} {kind}" for kind, n in counts.items()))
    assert counts["refused"] == 0
    assert (counts["encoded"] > 0) == (gpu.schedule == "wgmma")


def test_blocks_take_many_short_sequences_in_turns(gpu, record_property):
    """So many that there are fewer blocks, and the convolution keeps no sums for the short ones."""
    count, heads = (1, (2, 4)) if gpu.target else (100, (16, 32))
    mixer = Mixer(BF16, [200, *[1, 2, 3] * count, 70, *[0] * 1000], heads)
    with gpu.use(), poisoned_memory(gpu.device):
        got = mixer.run(on(gpu.device, mixer.inputs))
    record_property("note", mixer.check(got))


def test_a_long_document_has_the_same_bits_in_pieces(gpu):
    """Beside many empty ones it is a single walk, since the host then sees work enough."""
    tokens, heads = (2100, (1, 1)) if gpu.target else (20000, (16, 32))
    mixer = Mixer(BF16, [tokens], heads)
    crowd = {"cu_seqlens": boundaries(tokens, *[0] * 100)}
    with gpu.use(), poisoned_memory(gpu.device):
        got, want = (mixer.run(on(gpu.device, mixer.inputs | more)) for more in ({}, crowd))
    assert_all_same_bits(got, want)


@pytest.mark.parametrize("beta", [0.99, 1.98])
def test_a_repeated_token_stays_stable(gpu, beta, record_property):
    tokens = 512 if gpu.target else 8192
    vectors = torch.randn(3, 1, 1, 1, 128, generator=torch.Generator().manual_seed(0)).to(BF16)
    inputs = dict(zip("qkv", vectors.repeat(1, 1, tokens, 1, 1), strict=True))
    inputs |= {"g": torch.zeros(1, tokens, 1), "beta": torch.full((1, tokens, 1), beta)}
    options = {"use_qk_l2norm_in_kernel": True, "output_final_state": True}
    with gpu.use():
        got = CHUNK(**on(gpu.device, inputs), **options)
    want = CHUNK(**{name: tensor.float() for name, tensor in inputs.items()}, **options)
    error = max(relative_error(a.cpu(), b) for a, b in zip(got, want, strict=True))
    record_property("note", f"the error is {error:.4f}")
    assert error <= 0.025


def test_a_graph_replays_the_mixer_on_new_inputs(gpu):
    gpu.needs_hardware("it has no graphs")
    mixer, graph = make_qwen_mixer(gpu), torch.cuda.CUDAGraph()
    inputs = on(gpu.device, mixer.inputs)
    with gpu.use():
        mixer.run(inputs)
        with torch.cuda.graph(graph):
            got = mixer.run(inputs)
        inputs["x"].neg_()
        inputs["cu_seqlens"].copy_(boundaries(65, 3000, 0, 1000))
        graph.replay()
        assert_all_same_bits(got, mixer.run(inputs))


@contextlib.contextmanager
def poisoned_memory(device):
    """In this mode, torch fills each new workspace and result with NaN."""
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(8, dtype=torch.uint8, device=device).view(BF16).isnan().all()
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("dtype", [BF16, F16], ids=["bf16", "f16"])
def test_under_stress(gpu, dtype, size, record_property):
    """Blocks wait for a free SM, and every ring of buffers goes round many times."""
    if gpu.target:
        mixer = Mixer(dtype, [650, 0, 37], (2, 4), size)
    else:
        mixer = Mixer(dtype, RAGGED, (8, 16), size)
        assert (
            16 * sum(map(bool, RAGGED)) > torch.cuda.get_device_properties(0).multi_processor_count
        )
    inputs = on(gpu.device, mixer.inputs)
    with gpu.use():
        with poisoned_memory(gpu.device):
            first = mixer.run(inputs)
        for _ in range(1 if gpu.target else 20):
            assert_all_same_bits(mixer.run(inputs), first)
    record_property("note", mixer.check(first))


class TestAPatchedModel:
    """In bf16, a whole model has no fixed limit: stock transformers on the CPU is the measure."""

    @pytest.fixture(autouse=True)
    def models(self, gpu, monkeypatch):
        import small_models

        small_models.use_torch_fallback(monkeypatch)
        self.small = small_models
        heads = 2 if gpu.target else 16
        self.stock = small_models.make_stock(
            hidden_size=128,
            initializer_range=0.05,
            linear_num_key_heads=heads,
            linear_num_value_heads=2 * heads,
            linear_key_head_dim=128,
            linear_value_head_dim=128,
        ).to(BF16)
        self.exact = copy.deepcopy(self.stock).float()
        self.patched = gdnjit.patch_transformers(copy.deepcopy(self.stock).to(gpu.device))

    def compare(self, got, stock, exact):
        errors = {n: [relative_error(r[n].cpu(), exact[n]) for r in (got, stock)] for n in exact}
        # For a tensor of one number a head, stock's own error is 0.003 to 0.08, as the tokens fall.
        usual = median(theirs for _, theirs in errors.values())
        worst = max(errors, key=lambda name: errors[name][0] / max(errors[name][1], usual))
        ours, theirs = errors[worst]
        assert ours <= 2 * max(theirs, usual), (worst, errors)
        return f"{worst} is {ours:.4f} from f32, and that of stock bf16 {theirs:.4f}"

    def test_a_packed_training_step(self, gpu, record_property):
        lengths = (130, 2, 70) if gpu.target else (700, 2, 70, 1, 251)
        # One batch would give a rehearsal four numbers of dt_bias, whose error is then luck.
        batches = [self.small.make_samples(lengths, seed) for seed in range(4 if gpu.target else 1)]

        def run_packed(model, samples):
            batch = self.small.pack(samples, return_flash_attn_kwargs=True)
            batch = {n: t.to(gpu.device) if torch.is_tensor(t) else t for n, t in batch.items()}
            return self.small.run(model, batch, use_cache=False)

        def train(model, run):
            """Each token is its own label."""
            found = []
            for samples in batches:
                model.zero_grad()
                logits = run(model, samples)
                labels = torch.cat(samples).to(logits.device)
                torch.nn.functional.cross_entropy(logits.float(), labels).backward()
                gradients = {name: weight.grad for name, weight in model.named_parameters()}
                found.append({"logits": logits.detach(), **gradients})
            torch.optim.SGD(model.parameters(), lr=0.1).step()
            return {name: torch.stack([one[name] for one in found]) for name in found[0]}

        with gpu.use():
            got = train(self.patched, run_packed)
        want = (train(model, self.small.run_alone) for model in (self.stock, self.exact))
        record_property("note", self.compare(got, *want))

    @torch.no_grad()
    def test_generate(self, gpu, record_property):
        prompts, steps = torch.stack(self.small.make_samples((70, 70))).to(gpu.device), 6
        with gpu.use():
            output = self.patched.generate(
                prompts,
                attention_mask=torch.ones_like(prompts),
                min_new_tokens=steps,
                max_new_tokens=steps,
                do_sample=False,
                pad_token_id=0,
                return_dict_in_generate=True,
                output_logits=True,
            )
        # Rounding may tip a close choice, so the others are shown the tokens that were chosen.
        text = output.sequences[:, :-1].cpu()
        results = [
            torch.stack(output.logits),
            *(model(text).logits[:, -steps:].transpose(0, 1) for model in (self.stock, self.exact)),
        ]
        by_step = ({f"step {n}": step for n, step in enumerate(logits)} for logits in results)
        record_property("note", self.compare(*by_step))
