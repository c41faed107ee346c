"""Registers an op with torch.library, from its signature: its kernel, fake, autograd and FLOPs.

`custom_op` and `register_autograd` would each cost more than a whole decode call may, so the
autograd kernel is our own.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling

from .._launch import current, launch
from .._modes import MODES, Mode, check_allowed
from .._native import kernels
from .._signatures import SIGNATURES, Arguments, Field
from . import counting

_library = torch.library.Library("gdnjit", "DEF")
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_BACKENDS = (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)
#: For each set of dispatch keys, whether nothing but a back end is left below autograd.
_is_direct: dict[int, bool] = {}
_DEFAULTS = {"int": 0, "bool": False}
_defined: dict[tuple[str, bool], dict[Mode, "Operator"]] = {}


def with_dense_rows(gradient: Tensor) -> Tensor:
    """The gradient of a sum has no unit stride, and a copy costs less than another compile."""
    return gradient if gradient.stride(-1) == 1 else gradient.contiguous()


def is_watched(tensors: Iterable[Tensor | None]) -> bool:
    """Whether autograd must see a call: to record it, or to refuse a tangent and not lose it."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return forward_ad._current_level >= 0


class NoGradient(torch.autograd.Function):
    """Gives results whose backward fails for `reason`, where a silent zero would mislead."""

    @staticmethod
    def forward(ctx: Any, reason: str, compute: Callable[..., Any], *arguments: Any) -> Any:
        ctx.reason = reason
        results = compute(*arguments)
        return tuple(results) if isinstance(results, list) else results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise RuntimeError(ctx.reason)


def differentiate_once(compute: Callable[..., Any], *arguments: Any) -> Any:
    """The gradients that `compute(*arguments)` gives. Their own backward fails."""
    if not torch.is_grad_enabled():
        return compute(*arguments)
    return NoGradient.apply("gdnjit's operators have no second derivative", compute, *arguments)


class Operator:
    """An op in one mode, as `torch.ops.gdnjit.NAME_MODE`. It gives a list of the wanted results.

    Beside the op's inputs it takes what those leave open. That is the type of each result that is
    optional or has a choice, under the result's name and with None if it is not wanted, and each
    size that no input is sure to have, under the dimension's name. That counts only if none has.
    """

    #: Optional tensors that only the `run` of a subclass reads. The backward gets them too.
    extras: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str, mode: Mode, in_place: bool) -> None:
        """With `in_place` it changes a pool, and gives its one result without a list."""
        self.signature = signature = SIGNATURES[name]
        self.mode, self.kernel, self._in_place = mode, getattr(kernels[mode], name), in_place
        self._incoming = {field.name for field in signature.inputs if field.kind == "gradient"}
        #: The type of each parameter, in the order of the schema. The binding's come first.
        self._types = {"segment": "int"} | {f.name: self._get_type(f) for f in signature.inputs}
        self._bound = len(self._types)
        self._types |= dict.fromkeys(self.extras, "Tensor?")
        self._required = [f for f in signature.inputs if f.dims and not f.is_optional]
        self._plans = [self._plan(result) for result in signature.results]
        self._types["emulator"] = "str"
        self.names = list(self._types)
        self.places = {name: place for place, name in enumerate(self.names)}
        self.is_tensor = [kind.startswith("Tensor") for kind in self._types.values()]
        self.is_option = [not is_tensor for is_tensor in self.is_tensor]
        places = list(compress(self.places.values(), self.is_tensor))
        self._get_tensors = itemgetter(*places) if places[1:] else lambda a: (a[places[0]],)
        self.defaults: dict[str, Any] = {
            name: _DEFAULTS.get(self._types[name]) for name in self.names
        }

        if in_place and signature.backward:
            name += "_update"
        self.name = name = f"{name}_{mode}"
        parameters = ", ".join(f"{kind} {parameter}" for parameter, kind in self._types.items())
        schema = f"{name}({parameters}) -> {self._get_return_type()}"
        _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, self._compute, "CompositeExplicitAutograd")
        torch.library.register_fake(f"gdnjit::{name}", self._fake, lib=_library)
        self.overload = getattr(torch.ops.gdnjit, name).default
        counting.register(self.overload, self._count)
        if self._incoming:
            _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
            return
        _library.impl(name, self._dispatch, "Autograd", with_keyset=True)
        if not in_place:
            self.backward: Operator = type(self).define(signature.backward)[mode]

    @classmethod
    def define(cls, name: str, in_place: bool = False) -> dict[Mode, "Operator"]:
        if (name, in_place) not in _defined:
            _defined[name, in_place] = {mode: cls(name, mode, in_place) for mode in MODES}
        return _defined[name, in_place]

    def call(self, arguments: Arguments) -> Any:
        named = self.defaults.copy()
        named.update(arguments)
        named["emulator"] = current.emulator
        # torch.compile knows only the overload, whose own frame is 2% of a decode call.
        return (self.overload if is_dynamo_compiling() else self.overload._op)(*named.values())

    # The schema.

    def _get_type(self, field: Field) -> str:
        if field.kind == "pool" and self._in_place:
            return "Tensor(a!)"
        if field.kind in ("flag", "count"):
            return "bool" if field.kind == "flag" else "int"
        return ("float" if field.kind == "scalar" else "Tensor") + "?" * field.is_optional

    def _get_return_type(self) -> str:
        return "Tensor" if self._in_place else "Tensor[]"

    def _place(self, name: str, kind: str = "") -> int:
        """Of a parameter, which is added if it is new."""
        self._types.setdefault(name, kind)
        return list(self._types).index(name)

    def _plan(self, result: Field) -> tuple[int, Callable[[Sequence[Any]], Tensor]]:
        """The place of an argument that is None if the result is not wanted, and what makes it."""
        dense = torch.contiguous_format
        twins = [f.name for f in self.signature.inputs if f.dims == result.dims]
        if result.like in twins and not result.is_optional:
            like = self._place(result.like)
            return like, lambda a: torch.empty_like(a[like], memory_format=dense)
        typed = self._place(result.name, "ScalarType?")
        twin = self._place(result.variable or twins[0])

        def make_like(a: Sequence[Any]) -> Tensor:
            return torch.empty_like(a[twin], dtype=a[typed], memory_format=dense)

        if result.variable or result.dims[0] != "N":
            return typed, make_like

        def find(dim: str) -> tuple[int, int | None]:
            for field in self._required:
                if dim in field.dims:
                    return self._place(field.name), field.dims.index(dim)
            return self._place(dim, "int"), None

        # A state for each sequence, where the call may have none to begin with.
        sizes, edges = [find(dim) for dim in ("B", *result.dims[1:])], self._place("cu_seqlens")
        swaps = self._place(result.swap_flag) if result.swap_flag else None

        def make(a: Sequence[Any]) -> Tensor:
            if a[twin] is not None:
                return make_like(a)
            shape = [a[place] if axis is None else a[place].shape[axis] for place, axis in sizes]
            if a[edges] is not None:
                shape[0] = a[edges].shape[0] - 1
            if swaps is not None and a[swaps]:
                shape[-2:] = shape[-1], shape[-2]
            return a[sizes[0][0]].new_empty(*shape, dtype=a[typed])

        return typed, make

    # The kernels. Their `arguments` are in the order of the schema.

    def run(self, arguments: Sequence[Any], results: list[Any]) -> None:
        """Fills the results, which are dense, or None where they are not wanted."""
        launch(self.kernel, arguments[-1], arguments[: self._bound], results)

    def name_all(self, arguments: Sequence[Any], results: Sequence[Any]) -> dict[str, Any]:
        """The signature's fields alone."""
        named = dict(zip(self.signature.defaults, arguments, strict=False))
        return named | {f.name: r for f, r in zip(self.signature.results, results, strict=True)}

    def _compute(self, *arguments: Any) -> Any:
        if self.mode == "nondet":
            # An entry has checked this too, but a backward or a compiled graph runs later.
            check_allowed("nondet", self.signature.name)
        if self._incoming:
            arguments = tuple(
                with_dense_rows(value) if name in self._incoming and value is not None else value
                for name, value in zip(self.names, arguments, strict=True)
            )
        results, made = [], []
        for place, make in self._plans:
            result = None if arguments[place] is None else make(arguments)
            results.append(result)
            if result is not None:
                made.append(result)
        self.run(arguments, results)
        if self._in_place:
            increment_version(arguments[self.places["pool"]])
            return made[0]
        return made

    def _fake(self, *arguments: Any) -> Any:
        # One meta tensor among real ones leads here too.
        if len({a.device for a in arguments if isinstance(a, Tensor)}) > 1:
            raise ValueError(f"the tensors of {self.name} must be on one device")
        results = [make(arguments) for place, make in self._plans if arguments[place] is not None]
        return results[0] if self._in_place else results

    def _count(self, arguments: Sequence[Any], output: Any) -> Any:
        made = iter([output] if self._in_place else output)
        results = [None if arguments[place] is None else next(made) for place, _ in self._plans]
        return self._count_with(arguments, results)

    def _count_with(self, arguments: Sequence[Any], results: Sequence[Any]) -> Any:
        fields = [*arguments[: self._bound], *results]
        flops = counting.count_token_flops(self.signature.name, fields)
        named = dict(zip(self.names, arguments, strict=True))
        return flops * counting.count_tokens(named[self._required[0].name], named)

    def _dispatch(self, keys: Any, *arguments: Any) -> Any:
        """Autograd's kernel."""
        # Unless a mode or a subclass is listening, a second dispatch would only cost time.
        if (is_direct := _is_direct.get(keys.raw_repr())) is None:
            is_direct = (keys & _BELOW_AUTOGRAD).highestPriorityTypeId() in _BACKENDS
            _is_direct[keys.raw_repr()] = is_direct
        compute = self._compute if is_direct else functools.partial(self._below, keys)
        tensors = self._get_tensors(arguments)
        if not is_watched(tensors):
            return compute(*arguments)
        if not self._in_place:
            return list(Gdnjit.apply((self, compute, arguments), *tensors))
        # Its history would go on to describe the old values.
        if arguments[self.places["pool"]].requires_grad:
            raise ValueError("'pool' requires a gradient, so it cannot be changed in place")
        reason = (
            f"{self.name} changes its states in place, and has no gradient. "
            "Call it under torch.no_grad(), or use the form that returns a new state"
        )
        return NoGradient.apply(reason, compute, *arguments)

    def _below(self, keys: Any, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload.redispatch(keys & _BELOW_AUTOGRAD, *arguments)


class FillingOperator(Operator):
    """One that changes a pool, and takes the tensors for its results, under their names.

    It returns nothing, since torch lets no operator return a tensor that it was given.
    """

    def _get_return_type(self) -> str:
        return "()"

    def _plan(self, result: Field) -> tuple[int, Callable[[Sequence[Any]], Tensor]]:
        alias = chr(ord("b") + self.signature.results.index(result))
        place = self._place(result.name, f"Tensor({alias}!)" + "?" * result.is_optional)
        return place, itemgetter(place)

    def _compute(self, *arguments: Any) -> None:
        increment_version(super()._compute(*arguments))

    def _fake(self, *arguments: Any) -> None:
        super()._fake(*arguments)

    def _count(self, arguments: Sequence[Any], output: Any) -> Any:
        return self._count_with(arguments, [arguments[place] for place, _ in self._plans])


class Gdnjit(torch.autograd.Function):
    """Saves an operator's inputs, and nothing else, for its backward operator."""

    @staticmethod
    def forward(ctx: Any, call: Any, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        operator, compute, arguments = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.operator, ctx.options = operator, [*compress(arguments, operator.is_option)]
        results = tuple(compute(*arguments))
        ctx.output_shape, ctx.output_dtype = results[0].shape, results[0].dtype
        return results

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        forward, backward, saved = ctx.operator, ctx.operator.backward, ctx.saved_tensors
        tensors = [*compress(forward.names, forward.is_tensor)]
        named = dict(zip(tensors, saved, strict=True))
        named |= zip(compress(forward.names, forward.is_option), ctx.options, strict=True)
        # Only the gradient of an op's first result may not be left out.
        if d_results[0] is None:
            zeros = saved[0].new_zeros(ctx.output_shape, dtype=ctx.output_dtype)
            d_results = (zeros, *d_results[1:])
        given = [r for r in forward.signature.results if named.get(r.name, True) is not None]
        named |= {f"d{result.name}": d for result, d in zip(given, d_results, strict=True)}
        needed = set(compress(tensors, ctx.needs_input_grad[1:]))
        wanted = [result for result in backward.signature.results if result.variable in needed]
        named |= {result.name: named[result.variable].dtype for result in wanted}

        arguments = (named.get(name, backward.defaults.get(name)) for name in backward.names)
        gradients = differentiate_once(backward.overload, *arguments)
        by_name = {result.variable: d for result, d in zip(wanted, gradients, strict=True)}
        return None, *map(by_name.get, tensors)


def define_tally(name: str) -> Any:
    """It does nothing, and costs the FLOPs that it is given."""
    _library.define(f"{name}(int flops) -> ()")
    _library.impl(name, lambda flops: None, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.gdnjit, name).default
    counting.register(operator, lambda arguments, _: arguments[0])
    return operator
