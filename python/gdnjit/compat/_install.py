"""Makes imports of `fla` and `causal_conv1d` reach the drop-ins."""

import importlib
import sys
import threading
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import causal_conv1d, fla


def _take(module: ModuleType, *names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}


_CHUNKED_GDN = dict.fromkeys(("chunk_gated_delta_rule", "chunk_gdn"), fla.chunk_gated_delta_rule)
_RECURRENT_GDN = dict.fromkeys(
    ("fused_recurrent_gated_delta_rule", "fused_recurrent_gdn"),
    fla.fused_recurrent_gated_delta_rule,
)
_CHUNKED_KDA, _RECURRENT_KDA = _take(fla, "chunk_kda"), _take(fla, "fused_recurrent_kda")
_GDN_GATE, _KDA_GATE = _take(fla, "fused_gdn_gate"), _take(fla, "fused_kda_gate")
_CONV = _take(fla, "ShortConvolution", "causal_conv1d", "causal_conv1d_update")
_NORM = _take(fla, "FusedRMSNormGated", "rms_norm_gated")
_INTERFACE = _take(causal_conv1d, "causal_conv1d_fn", "causal_conv1d_update")

#: What we put in each module. Parents come first.
_DROP_INS: dict[str, dict[str, Any]] = {
    "fla": {},
    "fla.ops": _CHUNKED_GDN | _RECURRENT_GDN | _CHUNKED_KDA | _RECURRENT_KDA,
    "fla.ops.common": {},
    "fla.ops.common.gate": _take(fla, "fused_beta_sigmoid"),
    "fla.ops.cp": _take(fla, "build_cp_context"),
    "fla.ops.cp.context": _take(fla, "build_cp_context"),
    "fla.ops.gated_delta_rule": _CHUNKED_GDN | _RECURRENT_GDN | _GDN_GATE,
    "fla.ops.gated_delta_rule.chunk": _CHUNKED_GDN,
    "fla.ops.gated_delta_rule.fused_recurrent": _RECURRENT_GDN,
    "fla.ops.gated_delta_rule.gate": _GDN_GATE,
    "fla.ops.kda": _CHUNKED_KDA | _RECURRENT_KDA | _KDA_GATE,
    "fla.ops.kda.chunk": _CHUNKED_KDA,
    "fla.ops.kda.fused_recurrent": _RECURRENT_KDA,
    "fla.ops.kda.gate": _KDA_GATE,
    "fla.ops.utils": {},
    "fla.ops.utils.index": {},
    "fla.utils": {},
    "fla.modules": _take(fla, "FusedRMSNormGated", "ShortConvolution"),
    "fla.modules.causal_conv1d": _CONV,
    "fla.modules.causal_conv1d.ops": _CONV,
    "fla.modules.norm": _take(fla, "FusedRMSNormGated"),
    "fla.modules.norm.fused_norm_gate": _NORM,
    "fla.modules.norm.l2norm": _take(fla, "l2norm"),
    # Much model code was written for the places that these had in earlier releases.
    "fla.modules.conv": _CONV,
    "fla.modules.convolution": _CONV,
    "fla.modules.fused_norm_gate": _NORM,
    "fla.modules.l2norm": dict.fromkeys(("l2norm", "l2_norm"), fla.l2norm),
    "causal_conv1d": _INTERFACE,
    "causal_conv1d.causal_conv1d_interface": _INTERFACE,
    "causal_conv1d.causal_conv1d_varlen": _take(causal_conv1d, "causal_conv1d_varlen_states"),
}


def _count_tokens(mask: Tensor) -> Tensor:
    return mask.sum(-1, dtype=torch.int32)


def _find_boundaries(mask: Tensor, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.nn.functional.pad(_count_tokens(mask).cumsum(0, dtype=dtype), (1, 0))


def _cache_nothing(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


_MASKS = {
    "prepare_lens_from_mask": _count_tokens,
    "prepare_cu_seqlens_from_mask": _find_boundaries,
}
#: What model code imports beside the operators. A real module keeps its own.
_HELPERS: dict[str, dict[str, Any]] = {
    "fla": {"__version__": "0.6.2"},
    "fla.ops.utils": _MASKS,
    "fla.ops.utils.index": _MASKS,
    "fla.utils": {"tensor_cache": _cache_nothing},
    "causal_conv1d": {"__version__": "1.6.0"},
}


def install() -> None:
    """Makes `import fla` and `import causal_conv1d` give gdnjit's drop-ins, in this process.

    Call it before importing code that uses them. If such a package is installed, it keeps every
    name that gdnjit lacks. Otherwise importing such a name raises `ImportError`. A second call
    does nothing.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for package in ("fla", "causal_conv1d"):
        if sys.modules.get(package) is not None:
            _redirect(package)
            warnings.warn(
                f"'{package}' was imported before gdnjit.compat.install(), so code that took "
                "names from it earlier still has the originals",
                stacklevel=2,
            )


def _redirect(package: str) -> None:
    """Also wherever the package itself has imported a name that we have."""
    loaded = {
        name: vars(module)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package and module is not None
    }
    replaced = {}
    for place in loaded.keys() & _DROP_INS:
        for name, ours in _DROP_INS[place].items():
            if callable(theirs := loaded[place].get(name)):
                replaced[id(theirs)] = theirs, ours
            loaded[place][name] = ours
    for scope in loaded.values():
        scope.update(
            {name: replaced[id(old)][1] for name, old in list(scope.items()) if id(old) in replaced}
        )


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        is_ours = isinstance(getattr(parent, "__loader__", None), _StandIn)
        if name not in _DROP_INS:
            if not is_ours:
                return None
            # `from ... import` asks here for a missing name, and would hide an error of that name.
            package = name.partition(".")[0]
            raise ModuleNotFoundError(
                f"gdnjit stands in for '{package}', but has no '{name}'. "
                "Install a release of the real package that has it",
                name=package,
            )
        others = (finder for finder in sys.meta_path if finder is not self and not is_ours)
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        # A folder without `__init__.py` has no origin. Only within the real package is it a part.
        if spec is not None and spec.origin is None and parent is not None:
            return spec
        if spec is None or spec.origin is None:
            return ModuleSpec(name, _StandIn(), origin="gdnjit", is_package=True)  # type: ignore[arg-type]
        spec.loader = _Redirecting(spec.loader)  # type: ignore[assignment]
        return spec


class _StandIn:
    """Loads a module that is not installed."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        vars(module).update(_DROP_INS[name] | _HELPERS.get(name, {}))
        for child in _DROP_INS:
            if child.rpartition(".")[0] == name:
                importlib.import_module(child)


class _Redirecting:
    """Loads a real module, and then puts the drop-ins in it."""

    _imports = threading.local()

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        package = module.__name__.partition(".")[0]
        is_nested = getattr(self._imports, package, False)
        setattr(self._imports, package, True)
        try:
            self._loader.exec_module(module)
        finally:
            setattr(self._imports, package, is_nested)
        # While FLA loads, it registers back ends with its own functions.
        if not is_nested:
            _redirect(package)
