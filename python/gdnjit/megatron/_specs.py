"""Puts gdnjit's layers into Megatron's specs."""

import copy
import dataclasses
from functools import partial
from typing import Any

from megatron.core.models.gpt import experimental_attention_variant_module_specs as gpt_specs
from megatron.core.models.hybrid import hybrid_layer_specs
from megatron.core.ssm.gated_delta_net import gdn, gdn2, kda
from megatron.core.transformer.spec_utils import ModuleSpec, get_module
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules

from .._checks import Segment, check_segment, refuse
from ._layers import GatedDeltaNet, KimiDeltaAttention

_OURS = {gdn.GatedDeltaNet: GatedDeltaNet, kda.KimiDeltaAttention: KimiDeltaAttention}


def convert_spec(spec: Any, segment: Segment = None) -> Any:
    """A copy of `spec` whose GDN and KDA layers are gdnjit's. `spec` itself is not changed.

    Args:
        spec: That of one mixer, a layer, a block or a hybrid stack, or a list of them.
        segment: With None, documents are not cut, and context-parallel ranks share out the heads.
            With a multiple of 64 they share out segments of so many tokens. "auto" is 4096.
    """
    check_segment(segment)
    met: set[Any] = set()

    def choose(module: Any) -> Any:
        met.add(module)
        for stock, ours in _OURS.items():
            if module in (stock, ours):
                return ours
            if isinstance(module, type) and issubclass(module, stock):
                raise refuse(
                    "spec",
                    f"has {module.__name__}, a subclass of {stock.__name__} whose changes would "
                    f"be lost. Derive it from gdnjit.megatron.{ours.__name__} instead",
                )
        return None

    def convert(part: Any) -> Any:
        if isinstance(part, list):
            return [convert(item) for item in part]
        if isinstance(part, partial):
            if ours := choose(part.func):
                return partial(ours, *part.args, **part.keywords | {"segment": segment})
            return partial(part.func, *part.args, **convert_values(part.keywords))
        if isinstance(part, ModuleSpec):
            module = get_module(part) if isinstance(part.module, tuple) else part.module
            if ours := choose(module):
                params = part.params | {"segment": segment}
                return dataclasses.replace(part, module=ours, params=params)
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            part = copy.copy(part)
            vars(part).update(convert_values(vars(part)))
        return part

    def convert_values(parts: dict[str, Any]) -> dict[str, Any]:
        # A config is a dataclass too, but its owners rely on sharing it.
        return {name: part if name == "config" else convert(part) for name, part in parts.items()}

    converted = convert(spec)
    if met.isdisjoint([*_OURS, *_OURS.values()]):
        if gdn2.GatedDeltaNet2 in met:
            raise refuse("spec", "has GatedDeltaNet2, which is another operator than GDN and KDA")
        # A block is one stage of a pipeline, whose other stages may have all such layers.
        if not isinstance(spec, TransformerBlockSubmodules):
            raise refuse("spec", "has no GatedDeltaNet and no KimiDeltaAttention")
    return converted


def gpt_block_spec(config: Any, vp_stage: int | None = None) -> Any:
    """For `--spec gdnjit.megatron gpt_block_spec`. `config` is a `GPTModelConfig`."""
    make = gpt_specs.get_transformer_block_with_experimental_attention_variant_spec
    return convert_spec(make(config.transformer, vp_stage))


#: For `--spec gdnjit.megatron hybrid_stack_spec`.
hybrid_stack_spec = convert_spec(hybrid_layer_specs.hybrid_stack_spec)
