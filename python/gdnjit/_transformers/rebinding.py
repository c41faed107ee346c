"""Copies a function of transformers so that it calls other kernels. Its module stays as it is."""

import inspect
import itertools
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

_serials = itertools.count()


def find_function(wrapped: Any) -> Any:
    """What is under the decorators. With the package `kernels`, one of them gives a module."""
    if isinstance(wrapped, nn.Module):
        (wrapped,) = (
            value
            for value in inspect.getclosurevars(type(wrapped).forward).nonlocals.values()
            if inspect.isfunction(value)
        )
    return inspect.unwrap(wrapped)


def rebind(wrapped: Any, kernels: dict[str, Callable[..., Any]]) -> Any:
    """In the copy, and in the functions of its module that it calls, the names mean `kernels`."""
    root = find_function(wrapped)
    # torch.compile finds a function's globals by importing their module.
    module = ModuleType(f"_gdnjit_rebound_{next(_serials)}")
    scope = vars(module)
    scope.update({name: value for name, value in root.__globals__.items() if name not in scope})
    scope.update(kernels)
    sys.modules[module.__name__] = module
    seen = set(kernels)

    def copy(function: Any) -> Any:
        for name in set(function.__code__.co_names) - seen:
            seen.add(name)
            value = scope.get(name)
            helper = find_function(value) if isinstance(value, FunctionType | nn.Module) else None
            if getattr(helper, "__globals__", None) is root.__globals__:
                scope[name] = copy(helper)
        # torch.compile keeps its graphs with the code, so that is copied too.
        code = function.__code__.replace()
        twin = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    return copy(root)
