"""Runs the linear-attention layers of transformers' models on gdnjit's operators.

A patched module is an instance of a subclass of its own class, or has a hook. So the patch holds no
state, and goes wherever the module goes: into copies, pickles, replicas and compiled graphs.
"""

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast

from torch import nn

from . import norm
from .families import FAMILIES, Family, get_family, get_part

Model = TypeVar("Model", bound=nn.Module)

_OLDEST_TRANSFORMERS = (5, 17)
#: Another library's version of these parts stays. Unlike a layer, it cannot mix samples.
_OPTIONAL = ("norm", "attention")


def patch_transformers(model: Model) -> Model:
    """Makes a model with GDN or KDA layers use `gdnjit.det`, and keeps packed samples apart.

    `model` is changed in place and returned. It may be any module that holds such a model. Its
    parameters, its checkpoints and all other models stay as they are. A second call does nothing.

    The patch is first tried on a miniature model. If that differs from stock under the installed
    transformers, it raises `RuntimeError`.
    """
    _check_is_module(model)
    if not any(_is_layer(module) for module in model.modules()):
        raise ValueError(
            f"'model' is a {type(model).__name__} with no linear-attention layer of a known "
            f"family, so there is nothing to patch. The families are {', '.join(FAMILIES)}"
        )
    _check_version()
    _check_is_whole(model)
    return _patch(model, _get_tried_class)


def _patch(model: Model, get_class: Callable[[Any], type]) -> Model:
    from .hooks import add_hooks

    changes = []
    for module in model.modules():
        if _is_optional(type(module)) and _has_own_forward(module):
            changes.append((module, _get_patched_optional(type(module))))
        known = _find_known_class(type(module))
        if known is None or isinstance(module, _Patched):
            continue
        if type(module).forward is not known.forward:
            raise ValueError(
                f"'model' has a {type(module).__name__} that overrides the forward of "
                f"{known.__name__}, and the patch would drop that"
            )
        changes.append((module, get_class(type(module))))
    _change_classes(changes)
    add_hooks(model)
    return model


def unpatch_transformers(model: Model) -> Model:
    """Undoes `patch_transformers`, in place. A model that is not patched stays as it is."""
    _check_is_module(model)
    patched = [module for module in model.modules() if isinstance(module, _Patched)]
    for module in patched:
        if "_stock_class" not in vars(type(module)):
            raise ValueError(
                f"'model' has a module that became a {type(module).__name__} after it was "
                "patched; undo that first"
            )
    _change_classes([(module, module._stock_class) for module in patched])
    if patched:
        from .hooks import remove_hooks

        remove_hooks(model)
    return model


class _Patched:
    _stock_class: type

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # pickle cannot find a class by name that is made at run time.
        return _allocate_patched, (self._stock_class,), nn.Module.__getstate__(self)


def _allocate_patched(stock: type) -> Any:
    return object.__new__(
        (_get_patched_optional if _is_optional(stock) else _get_tried_class)(stock)
    )


def _get_tried_class(stock: type) -> type:
    known = _find_known_class(stock)
    scope, family = vars(sys.modules[known.__module__]), cast(Family, get_family(known))
    # Other libraries replace classes, forwards and functions of transformers at any time.
    code = tuple(getattr(value, "forward", value) for value in scope.values() if callable(value))
    _try_family(scope[family.decoder], code)
    return _make_patched_class(stock, code)


@functools.cache
def _try_family(decoder: type, code: tuple[Any, ...]) -> None:
    from .trial import try_patch

    try_patch(decoder, lambda model: _patch(model, _make_patched_class.__wrapped__))


@functools.cache
def try_shards(patched: type) -> None:
    """Apart from the first trial, so that it neither slows nor fails a model on one device."""
    from .trial import compare_shards, try_patch

    stock = _find_known_class(patched)
    try_patch(stock, lambda model: _patch(model, _make_patched_class.__wrapped__), compare_shards)


@functools.cache
def _make_patched_class(stock: Any, code: tuple[Any, ...] = ()) -> type:
    # These import transformers, which gdnjit does not depend on.
    from . import decoder, indexer, layer, ngrams

    method, make = {
        "decoder": ("forward", decoder.make_forward),
        "layer": ("forward", layer.make_forward),
        "indexer": ("forward", indexer.make_forward),
        "ngrams": ("forward", ngrams.make_forward),
        "ngram_layer": ("_short_conv", ngrams.make_convolution),
    }[str(get_part(_find_known_class(stock)))]
    return _derive(stock, **{method: make(getattr(stock, method))})


def _get_patched_optional(stock: Any) -> type:
    return _make_patched_optional(stock, stock.forward)


@functools.cache
def _make_patched_optional(stock: type, forward: Any) -> type:
    from .shard import make_attention

    make = norm.make_forward if get_part(stock) == "norm" else make_attention
    return _derive(stock, forward=make(stock))


def _derive(stock: type, **methods: Callable[..., Any]) -> type:
    members = {
        # transformers, accelerate and FSDP look modules up by these names.
        "__module__": stock.__module__,
        "__qualname__": stock.__qualname__,
        "_stock_class": stock,
        **methods,
        "extra_repr": lambda self: "patched by gdnjit",
    }
    return type(stock.__name__, (_Patched, stock), members)


def _find_known_class(cls: type) -> Any:
    """The base in transformers that mixes tokens, if there is one."""
    known = (base for base in reversed(cls.__mro__) if get_part(base) not in (None, *_OPTIONAL))
    return next(known, None)


def _is_optional(cls: type) -> bool:
    return get_part(cls) in _OPTIONAL and not issubclass(cls, _Patched)


def _is_layer(module: nn.Module) -> bool:
    known = _find_known_class(type(module))
    return known is not None and get_part(known) == "layer"


def _check_is_whole(model: nn.Module) -> None:
    """A stock block hands neither positions nor a 4D mask to its linear-attention layer."""
    if _find_known_class(type(model)):
        return
    for child in model.children():
        if _is_layer(child) and type(model).__module__.startswith("transformers."):
            raise ValueError(
                f"'model' has a {type(model).__name__} without its text model, which alone sees "
                "how samples are marked; pass the whole model"
            )
        _check_is_whole(child)


def _change_classes(changes: list[tuple[Any, Any]]) -> None:
    """Changes all modules or none."""
    for module, _ in changes:
        if not _has_own_forward(module):
            bound = getattr(module, _get_forward_name(module))
            raise ValueError(
                f"'model' has a {type(module).__name__} whose forward was replaced by {bound!r}; "
                "undo that first"
            )
    for module, new_class in changes:
        module.__class__ = new_class
        if (name := _get_forward_name(module)) in vars(module):
            setattr(module, name, MethodType(new_class.forward, module))


def _has_own_forward(module: nn.Module) -> bool:
    bound = getattr(module, _get_forward_name(module))
    return getattr(bound, "__func__", None) is type(module).forward


def _get_forward_name(module: nn.Module) -> str:
    """accelerate's hooks put a wrapper in the place of `forward`, and keep the bound method."""
    return "_old_forward" if "_old_forward" in vars(module) else "forward"


def _check_is_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"'model' must be a torch.nn.Module, but is {type(model).__name__}")


def _check_version() -> None:
    from transformers import __version__ as version

    if tuple(int(part) for part in version.split(".")[:2]) < _OLDEST_TRANSFORMERS:
        oldest = ".".join(map(str, _OLDEST_TRANSFORMERS))
        raise RuntimeError(f"the patch needs transformers {oldest} or later, but found {version}")
