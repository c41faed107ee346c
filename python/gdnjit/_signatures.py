"""The ops' signatures, as the library has them from their definitions in the gdn dialect.

Arguments go by name, in a dict. Only this file and the binding know them in order.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ._checks import Shapes, check_flags, refuse
from ._native import DTYPES, library

Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Field:
    """A flag, an operand or a result. gdn/Signature/Signature.h describes the members."""

    name: str
    kind: str
    dims: tuple[str, ...]
    optional_dims: tuple[str, ...]
    types: tuple[torch.dtype, ...]
    is_result: bool
    is_optional: bool
    like: str
    variable: str
    swap_flag: str


@dataclass(frozen=True)
class Limit:
    """A size is from `least` more than that of `base` to `most`, and a multiple of `divisor`'s."""

    least: int
    most: int
    base: str
    divisor: str


def _read(table: Any) -> dict[str, Any]:
    """In Python's own types, which torch.compile can trace."""
    members: dict[str, Any] = {
        str(k): v if isinstance(v, int) else str(v) for k, v in table.items()
    }
    if "dims" in members:
        members |= {key: tuple(map(str, table[key])) for key in ("dims", "optional_dims")}
        members["types"] = tuple(DTYPES[name] for name in table["types"])
    return members


class Signature:
    def __init__(self, name: str, table: Any) -> None:
        fields = [Field(**_read(field)) for field in table["fields"]]
        self.name, self.backward = name, str(table["backward"])
        self.inputs = tuple(field for field in fields if not field.is_result)
        self.results = tuple(field for field in fields if field.is_result)
        self.limits = {str(dim): Limit(**_read(limit)) for dim, limit in table["limits"].items()}
        #: The binding's inputs. A `segment` of zero is none.
        self.defaults = {"segment": 0} | {
            field.name: {"flag": False, "count": 0}.get(field.kind) for field in self.inputs
        }

    def arrange(self, arguments: Arguments) -> tuple[list[Any], list[Any]]:
        """The binding's inputs and results. `arguments` has the tensors for the latter too."""
        left = dict(arguments)
        inputs = [left.pop(name, default) for name, default in self.defaults.items()]
        results = [left.pop(field.name, None) for field in self.results]
        assert not left, f"{self.name} has no {list(left)}"
        return inputs, results

    def explain(
        self, arguments: Arguments, shapes: Shapes | None = None, names: Any = None
    ) -> None:
        """Raises for the first of `arguments` that is wrong. `names` are the caller's for them."""
        shapes, names = Shapes() if shapes is None else shapes, names or {}
        has_optional_dims = False
        for field in self.inputs:
            if field.name not in arguments:
                continue
            name, value = names.get(field.name, field.name), arguments[field.name]
            if value is None and field.is_optional:
                continue
            if field.kind == "flag":
                check_flags(**{name: value})
            elif field.kind == "boundaries":
                shapes.check_sequences(value)
            elif field.dims:
                dims = list(field.dims)
                if field.optional_dims and not field.is_optional:
                    has_optional_dims = getattr(value, "ndim", 0) > len(dims)
                dims += field.optional_dims if has_optional_dims else ()
                if field.kind == "pool" and arguments.get("slots") is None:
                    dims[0] = "N"
                if dims[0] == "N":
                    shapes.check_sequences(arguments.get("cu_seqlens"))
                if arguments.get(field.swap_flag):
                    dims = [*dims[:-2], dims[-1], dims[-2]]
                types = (arguments[field.like].dtype,) if field.like else field.types
                shapes.check(name, value, ", ".join(dims), types)
                for dim in dims:
                    if dim in self.limits:
                        self.check_limit(shapes, dim)

    def check_limit(self, shapes: Shapes, dim: str) -> None:
        limit, size, name = self.limits[dim], shapes[dim], shapes.get_source(dim)
        least = limit.least + (shapes[limit.base] if limit.base else 0)
        if not least <= size <= limit.most:
            raise refuse(name, f"must have {dim} from {least} to {limit.most}, but has {size}")
        if limit.divisor and size % shapes[limit.divisor] != 0:
            others = f"{shapes[limit.divisor]} of '{shapes.get_source(limit.divisor)}'"
            raise refuse(name, f"has {size} heads, not a multiple of the {others}")


SIGNATURES = {str(name): Signature(str(name), table) for name, table in library.signatures.items()}
