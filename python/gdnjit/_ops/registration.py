"""Registers an operator with torch.library: its kernel, its fake, its autograd and its FLOPs.

`custom_op` and `register_autograd` would each cost more than a whole decode call may, so the
autograd kernel is our own. Every operator takes its tensors first and `str emulator` last.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._modes import MODES, Mode, check_allowed
from . import counting
from .counting import Count

#: Makes an operator's results from its arguments. It serves real and fake tensors alike.
Allocate = Callable[..., list[Tensor]]
#: Fills the results.
Run = Callable[[Sequence[Any], list[Tensor]], None]
RunInMode = Callable[[Mode, Sequence[Any], list[Tensor]], None]

_library = torch.library.Library("gdnjit", "DEF")
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_BACKENDS = (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)
#: For each set of dispatch keys, whether nothing but a back end is left below autograd.
_is_direct: dict[int, bool] = {}


def allocate_like(tensor: Tensor) -> Tensor:
    """Results are dense, whatever the strides of the inputs."""
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def with_dense_rows(gradient: Tensor) -> Tensor:
    """The gradient of a sum has no unit stride, and a copy costs less than another compile."""
    return gradient if gradient.stride(-1) == 1 else gradient.contiguous()


def is_watched(arguments: Sequence[Any]) -> bool:
    """Whether autograd must see a call: to record it, or to refuse a tangent and not lose it."""
    if torch.is_grad_enabled():
        for argument in arguments:
            if getattr(argument, "requires_grad", False):
                return True
    return forward_ad._current_level >= 0


class _Operator:
    def __init__(
        self,
        name: str,
        schema: str,
        kernel: Callable[..., Any],
        fake: Callable[..., Any],
        count: Count,
    ) -> None:
        def checked_fake(*arguments: Any) -> Any:
            # One meta tensor among real ones leads here too.
            if len({a.device for a in arguments if isinstance(a, Tensor)}) > 1:
                raise ValueError(f"the tensors of {name} must be on one device")
            return fake(*arguments)

        _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(f"gdnjit::{name}", checked_fake, lib=_library)
        self.name = name
        self.kernel = kernel
        self.overload = getattr(torch.ops.gdnjit, name).default
        counting.register(self.overload, count)

    def set_autograd(self, record: Callable[..., Any]) -> None:
        """`record(compute, *arguments)` stands in for `compute(*arguments)` to get a graph."""

        def autograd_kernel(keys: Any, *arguments: Any) -> Any:
            # Unless a mode or a subclass is listening, a second dispatch would only cost time.
            number = keys.raw_repr()
            if number not in _is_direct:
                _is_direct[number] = (keys & _BELOW_AUTOGRAD).highestPriorityTypeId() in _BACKENDS
            compute = self.kernel if _is_direct[number] else partial(self._redispatch, keys)
            return record(compute, *arguments) if is_watched(arguments) else compute(*arguments)

        _library.impl(self.name, autograd_kernel, "Autograd", with_keyset=True)

    def _redispatch(self, keys: Any, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload.redispatch(keys & _BELOW_AUTOGRAD, *arguments)


def _define_pure(
    name: str, parameters: str, allocate: Allocate, run: Run, count: Count
) -> _Operator:
    def kernel(*arguments: Any) -> list[Tensor]:
        results = allocate(*arguments)
        run(arguments, results)
        return results

    return _Operator(name, f"({parameters}, str emulator) -> Tensor[]", kernel, allocate, count)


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


class Gdnjit(torch.autograd.Function):
    """Saves an operator's inputs, and nothing else, for its backward operator."""

    @staticmethod
    def forward(
        ctx: Any, backward: Any, tensors: int, compute: Callable[..., Any], *arguments: Any
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*arguments[:tensors])
        ctx.operator, ctx.options = backward, arguments[tensors:]
        results = tuple(compute(*arguments))
        ctx.output_shape, ctx.output_dtype = results[0].shape, results[0].dtype
        return results

    @staticmethod
    def backward(
        ctx: Any, d_output: Tensor | None, d_state: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        if d_output is None:
            d_output = inputs[0].new_zeros(ctx.output_shape, dtype=ctx.output_dtype)
        *options, emulator = ctx.options
        wanted = list(ctx.needs_input_grad[3 : 3 + len(inputs)])
        arguments = (*inputs, *options, d_output, d_state, wanted, emulator)
        gradients = iter(differentiate_once(ctx.operator, *arguments))
        return tuple(next(gradients) if needed else None for needed in ctx.needs_input_grad)


def _allocate_gradients(*arguments: Any) -> list[Tensor]:
    wanted = arguments[-2]
    return [allocate_like(t) for t, needed in zip(arguments, wanted, strict=False) if needed]


def define_backward(name: str, parameters: str, run: Run, count: Count) -> Any:
    """It takes a forward's `parameters`, and gives the gradients of the tensors that are wanted."""

    def run_on_rows(arguments: Sequence[Any], results: list[Tensor]) -> None:
        *inputs, d_output, d_state, wanted, emulator = arguments
        d_state = None if d_state is None else with_dense_rows(d_state)
        run((*inputs, with_dense_rows(d_output), d_state, wanted, emulator), results)

    parameters += ", Tensor d_output, Tensor? d_final_state, bool[] wanted"
    operator = _define_pure(name, parameters, _allocate_gradients, run_on_rows, count)
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return operator.overload


def define_forward(
    name: str, parameters: str, allocate: Allocate, run: Run, count: Count, backward: Any
) -> Any:
    """It gives a list: the output, and then the final state if there is one."""
    operator = _define_pure(name, parameters, allocate, run, count)
    tensors = parameters.count("Tensor")
    operator.set_autograd(lambda *call: list(Gdnjit.apply(backward, tensors, *call)))
    return operator.overload


def define_update(name: str, parameters: str, like: int, run: Run, count: Count) -> Any:
    """It changes the tensor marked `(a!)`, and gives one that is like the argument `like`."""
    pool = next(i for i, text in enumerate(parameters.split(", ")) if "(a!)" in text)

    def fake(*arguments: Any) -> Tensor:
        return allocate_like(arguments[like])

    def kernel(*arguments: Any) -> Tensor:
        output = fake(*arguments)
        run(arguments, [output])
        torch.autograd.graph.increment_version(arguments[pool])
        return output

    def record(compute: Callable[..., Any], *arguments: Any) -> Tensor:
        # Its history would go on to describe the old values.
        if arguments[pool].requires_grad:
            raise ValueError("'pool' requires a gradient, so it cannot be changed in place")
        reason = (
            f"{name} changes its states in place, and has no gradient. "
            "Call it under torch.no_grad(), or use the form that returns a new state"
        )
        return NoGradient.apply(reason, compute, *arguments)

    operator = _Operator(name, f"({parameters}, str emulator) -> Tensor", kernel, fake, count)
    operator.set_autograd(record)
    return operator.overload


def define_tally(name: str) -> Any:
    """It does nothing, and costs the FLOPs that it is given."""
    _library.define(f"{name}(int flops) -> ()")
    _library.impl(name, lambda flops: None, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.gdnjit, name).default
    counting.register(operator, lambda arguments: arguments[0])
    return operator


def define_for_each_mode(
    name: str, define: Callable[[Mode, str, Run], Any], run: RunInMode
) -> dict[Mode, Any]:
    """Calls `define` with each mode, and that mode's name and kernel."""

    def run_nondet(arguments: Sequence[Any], results: list[Tensor]) -> None:
        # An entry has checked this too, but a backward or a compiled graph runs later.
        check_allowed("nondet", name)
        run("nondet", arguments, results)

    runs: dict[Mode, Run] = {"det": partial(run, "det"), "nondet": run_nondet}
    return {mode: define(mode, f"{name}_{mode}", runs[mode]) for mode in MODES}
