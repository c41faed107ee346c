"""Runs the linear-attention layers of transformers' models on gdnjit's operators.

A patched module is an instance of a subclass of its own class. So the patch holds no state, and
goes wherever the module goes: into copies, pickles, replicas and compiled graphs' guards.
"""

import functools
from types import MethodType
from typing import Any, TypeVar

from torch import nn

Model = TypeVar("Model", bound=nn.Module)

_OLDEST_TRANSFORMERS = (5, 17)
_LAYERS = ("Qwen3_5GatedDeltaNet", "Qwen3_5MoeGatedDeltaNet", "Qwen3NextGatedDeltaNet")
_DECODERS = ("Qwen3_5TextModel", "Qwen3_5MoeTextModel", "Qwen3NextModel")


def patch_transformers(model: Model) -> Model:
    """Makes a Qwen3.5 or Qwen3-Next model use `gdnjit.det`, and keeps packed samples apart.

    `model` is changed in place and returned. It may be any module that holds such a model. Its
    parameters, its checkpoints and all other models stay as they are. A second call does nothing.
    """
    _check_is_module(model)
    found = [(m, known) for m in model.modules() if (known := _find_known_class(m))]
    if not any(known.__name__ in _LAYERS for _, known in found):
        raise ValueError(
            f"'model' is a {type(model).__name__} with no linear-attention layer of Qwen3.5 or "
            "Qwen3-Next, so there is nothing to patch"
        )
    _check_version()
    changes = []
    for module, known in found:
        if isinstance(module, _Patched):
            continue
        if type(module).forward is not known.forward:
            raise ValueError(
                f"'model' has a {type(module).__name__} that overrides the forward of "
                f"{known.__name__}, and the patch would drop that"
            )
        changes.append((module, _make_patched_class(module.__class__)))
    _change_classes(changes)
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
    return model


class _Patched:
    _stock_class: type

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # pickle cannot find a class by name that is made at run time.
        return _allocate_patched, (self._stock_class,), nn.Module.__getstate__(self)


def _allocate_patched(stock: type) -> Any:
    return object.__new__(_make_patched_class(stock))


@functools.cache
def _make_patched_class(stock: Any) -> type:
    # These import transformers, which gdnjit does not depend on.
    from . import decoder, layer

    is_layer = any(base.__name__ in _LAYERS for base in stock.__mro__)
    members = {
        # transformers, accelerate and FSDP look modules up by these names.
        "__module__": stock.__module__,
        "__qualname__": stock.__qualname__,
        "_stock_class": stock,
        "forward": layer.forward if is_layer else decoder.forward,
        "extra_repr": lambda self: "patched by gdnjit",
    }
    return type(stock.__name__, (_Patched, stock), members)


def _find_known_class(module: nn.Module) -> Any:
    for base in reversed(type(module).__mro__):
        if base.__name__ in _LAYERS + _DECODERS and base.__module__.startswith("transformers."):
            return base
    return None


def _change_classes(changes: list[tuple[Any, Any]]) -> None:
    """Changes all modules or none."""
    for module, _ in changes:
        bound = getattr(module, _get_forward_name(module))
        if getattr(bound, "__func__", None) is not type(module).forward:
            raise ValueError(
                f"'model' has a {type(module).__name__} whose forward was replaced by {bound!r}; "
                "undo that first"
            )
    for module, new_class in changes:
        module.__class__ = new_class
        if (name := _get_forward_name(module)) in vars(module):
            setattr(module, name, MethodType(new_class.forward, module))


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
