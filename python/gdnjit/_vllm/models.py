"""vLLM's models with our layers and pages. Each has the name of vLLM's, and is made on demand."""

import importlib
from typing import Any
from unittest import mock

from torch import nn
from vllm.logger import init_logger
from vllm.model_executor.custom_op import op_registry_oot
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.model_executor.layers.mamba.mamba_utils import get_positional_copy_spec
from vllm.platforms import current_platform
from vllm.v1.kv_cache_interface import MambaSpec

from . import ARCHITECTURES
from .layers import REPLACEMENTS, Layer
from .page import Page

# vLLM prints only what is logged under its own name.
_logger = init_logger("vllm.gdnjit")


class _Model(nn.Module):
    """Comes before vLLM's class among a model's bases."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        if cause := _find_obstacle(vllm_config):
            raise _refuse(cause)
        # Only for now: another model of this process would not know our pages.
        with mock.patch.dict(op_registry_oot, REPLACEMENTS):
            super().__init__(vllm_config=vllm_config, prefix=prefix)
        layers = [m for m in self.modules() if isinstance(m, MambaBase)]
        if others := [type(layer).__name__ for layer in layers if not isinstance(layer, Layer)]:
            raise _refuse(f"it has a {others[0]}")
        _logger.info("gdnjit runs %d linear-attention layers.", len(layers))

    @classmethod
    def get_mamba_specs_from_config(cls, vllm_config: Any) -> list[MambaSpec]:
        """vLLM makes the attention layers' blocks at least this large."""
        return [Page.describe(vllm_config).make_spec()]

    @classmethod
    def get_mamba_state_copy_func(cls) -> tuple[Any, ...]:
        """A page is copied as it is, however many of its drafts were accepted."""
        return (get_positional_copy_spec,)


def _refuse(cause: str) -> ValueError:
    return ValueError(
        f"gdnjit cannot serve this model: {cause}. To serve it with vLLM's own kernels, take "
        "gdnjit out of VLLM_PLUGINS"
    )


def _find_obstacle(config: Any) -> str | None:
    extra = config.additional_config if isinstance(config.additional_config, dict) else {}
    drafts = config.speculative_config
    if not (current_platform.is_cuda() or current_platform.is_cpu()):
        return f"there are no kernels for the platform '{current_platform.device_name}'"
    if config.cache_config.use_replayssm or config.cache_config.use_kda_recoverssm:
        return "--use-replayssm asks for other kernels and another cache"
    if extra.get("decode_backend", "auto") != "auto":
        return "a specialised 'decode_backend' would bypass gdnjit's layers"
    if config.kv_transfer_config is not None:
        return "KV connectors expect vLLM's own layout of a state"
    if drafts and drafts.method == "draft_model" and drafts.draft_model_config.is_hybrid:
        return "vLLM's cache makes no room for the lookahead of a draft model's own linear layers"
    return None


def __getattr__(name: str) -> type:
    if name not in ARCHITECTURES:
        raise AttributeError(name)
    stock = getattr(importlib.import_module(ARCHITECTURES[name]), name)
    return globals().setdefault(name, type(name, (_Model, stock), {"__module__": __name__}))
