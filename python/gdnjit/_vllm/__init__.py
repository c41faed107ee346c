"""The vLLM plugin: the linear-attention layers of the models below run on `extend`."""

import vllm

from .._checks import check_release

#: The architectures that we serve, and the module of vLLM's class for each.
ARCHITECTURES = {
    "KimiLinearForCausalLM": "vllm.models.kimi_k3",
    "Qwen3NextForCausalLM": "vllm.model_executor.models.qwen3_next",
    "Qwen3_5ForCausalLM": "vllm.models.qwen3_5",
    "Qwen3_5ForConditionalGeneration": "vllm.models.qwen3_5",
    "Qwen3_5MoeForCausalLM": "vllm.models.qwen3_5",
    "Qwen3_5MoeForConditionalGeneration": "vllm.models.qwen3_5",
}


def register() -> None:
    check_release("vllm", vllm.__version__, "0.36")
    for name in ARCHITECTURES:
        # By name, since importing a model could start CUDA in a process that will yet fork.
        vllm.ModelRegistry.register_model(name, f"{__name__}.models:{name}")
