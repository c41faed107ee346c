"""Real input: what a Qwen3.5 layer of transformers hands to its convolution and delta rule."""

import os
import warnings

import pytest
import torch
from harness import EXAMPLES, LIMITS, relative_error
from programs import BF16, boundaries

from gdnjit._transformers.rebinding import find_function

#: A name on the Hugging Face hub, or a folder.
MODEL = os.environ.get("GDN_TEST_MODEL", "Qwen/Qwen3.5-0.8B")
TOKENS = 100
TEXT = """A linear-attention layer keeps one small matrix for each head, however long the text is.
Each token first lets the matrix fade a little. It then looks up what the matrix holds for its key,
compares that with its own value, and writes back a part of the difference. A query reads the
result. Done one token at a time, this leaves the tensor cores of a GPU idle, so fast kernels take
sixty-four tokens at once, solve a small triangular system for them, and touch the matrix only once
for the whole chunk. The answer is the same, the same, the same, up to rounding."""


def load_model():
    """The text model and the ids of TEXT. A warning says which weights it has."""
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(MODEL).get_text_config()
        tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"]
        model, loading = transformers.Qwen3_5ForCausalLM.from_pretrained(
            MODEL, config=config, dtype=BF16, output_loading_info=True
        )
    except OSError as error:
        warnings.warn(
            f"{MODEL} cannot be loaded ({type(error).__name__}), so the real-input test uses its "
            "dimensions with transformers' random initialisation",
            stacklevel=1,
        )
        torch.manual_seed(0)
        config = transformers.Qwen3_5TextConfig(
            vocab_size=256,
            hidden_size=1024,
            intermediate_size=3584,
            num_hidden_layers=1,
            linear_num_key_heads=16,
            linear_num_value_heads=16,
        )
        return transformers.Qwen3_5TextModel(config).to(BF16), list(TEXT.encode())
    assert not loading["missing_keys"]
    warnings.warn(f"the real-input test uses the trained weights of {MODEL}", stacklevel=1)
    return model.model, tokens


class CapturedError(Exception):
    """Stops the model after its first delta rule."""


@pytest.fixture(scope="module")
def layer():
    """The inputs of examples/qwen35_mixer.mlir, and what transformers makes of them."""
    from transformers.models.qwen3_5 import modeling_qwen3_5 as modeling

    model, tokens = load_model()
    mixer = model.eval().layers[0].linear_attn
    inputs = {
        "A_log": mixer.A_log.float(),
        "dt_bias": mixer.dt_bias.float(),
        "cu_seqlens": boundaries(TOKENS),
    }
    outputs = {}
    # The wrappers would pick GPU kernels if those were installed.
    conv = find_function(modeling.causal_conv1d_fn)
    delta_rule = find_function(modeling.torch_chunk_gated_delta_rule)

    def capture_conv(x, weight, bias, **options):
        assert bias is None
        inputs.update(x=x.mT, conv_weight=weight)
        return conv(x, weight, bias, **options)

    def capture_delta_rule(*arguments, **options):
        o, state = delta_rule(*arguments, **options | {"output_final_state": True})
        outputs.update(o=o, final_state=state)
        raise CapturedError

    # transformers applies the activations of gate and beta itself, and the example fuses them.
    mixer.in_proj_a.register_forward_hook(lambda module, x, a: inputs.update(a=a))
    mixer.in_proj_b.register_forward_hook(lambda module, x, b: inputs.update(b=b))
    with pytest.MonkeyPatch.context() as patch, torch.no_grad(), pytest.raises(CapturedError):
        patch.setattr(modeling, "causal_conv1d_fn", capture_conv)
        patch.setattr(modeling, "torch_chunk_gated_delta_rule", capture_delta_rule)
        model(torch.tensor([tokens[:TOKENS]]), use_cache=False)
    return {name: tensor.detach() for name, tensor in inputs.items()}, outputs


def test_the_mixer_matches_transformers(gdn, device, layer):
    inputs, want = layer
    assert inputs["x"].shape == (1, TOKENS, 6144)
    got = gdn.run(EXAMPLES / "qwen35_mixer.mlir", inputs, device, ["--check"])
    for name in ("o", "final_state"):
        error = relative_error(got[name], want[name])
        print(f"{name} on {device}: {error:.2e} from transformers")
        assert error <= LIMITS[BF16], name
