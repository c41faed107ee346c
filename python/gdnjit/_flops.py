"""Counts a model's FLOPs on real rows of tokens."""

import functools
import json
import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._native import library

#: More than the library takes for a config, so that it refuses an endless file.
_MOST_READ = 2**24 + 1


def flops(
    config: Any,
    seq_lens: Any,
    images: Any = (),
    *,
    packed: bool | None = None,
    bidirectional: bool = False,
    mtp: int = 0,
    freeze: str | Iterable[str] = (),
    convention: str = "exact",
    batch: int | None = None,
    step_time: float | None = None,
    gpus: int = 1,
    gpu: str | None = None,
    peak_tflops: float | None = None,
) -> dict[str, Any]:
    """What `gdn flops --json` prints, such as `["forward"]["total"]` and `["training_total"]`.

    A model is analysed once, so this is cheap enough to call at every step. The keywords are that
    command's options.

    Args:
        config: A Hugging Face config: its file, its folder, a dict, or transformers' object.
        seq_lens: A list of rows, each with the lengths of the documents that are packed into it,
            image tokens included; or a flat list of lengths.
        images: For each row, a list of its images after resizing, as (height, width) or "HxW".
            With one packed row as a flat list, just that row's list.
        packed: Whether a flat list is one packed row. If False, each length is a row, as in a
            padded batch's `attention_mask.sum(1)`. The totals are the same either way, but `batch`
            counts rows, so with it several lengths need this keyword.
        step_time: In seconds. It adds "tflops_per_gpu", and with `gpu` or `peak_tflops` "mfu".
    """
    rows = _to_list("seq_lens", seq_lens)
    pictures = _to_list("images", () if images is None else images)
    if not any(isinstance(row, Iterable) and getattr(row, "ndim", 1) for row in rows):
        if packed is None and len(rows) > 1 and batch not in (None, 1):
            raise ValueError(
                f"'batch' counts rows, and these {len(rows)} lengths could be one row or as many. "
                "Give packed=True if they share a row, or packed=False for a padded batch"
            )
        if packed is None or packed:
            rows, pictures, packed = [rows], [pictures], True
        else:
            rows = [[length] for length in rows]
    lengths = [[_to_integer("seq_lens", n) for n in _to_list("seq_lens", row)] for row in rows]
    _check_rows(lengths, packed)
    if not pictures:
        pictures = [[]] * len(rows)
    elif len(pictures) != len(rows):
        raise ValueError(f"'images' needs a list for each of the {len(rows)} rows of 'seq_lens'")
    # To the library, zero means that a value is not given.
    for name, value in (("batch", batch), ("step_time", step_time), ("peak_tflops", peak_tflops)):
        if value is not None and not value > 0:
            raise ValueError(f"'{name}' must be positive, but is {value}")

    frozen = tuple(map(str.strip, freeze.split(",")) if isinstance(freeze, str) else freeze)
    count = _make_counter(
        *_read(config), bool(bidirectional), _to_integer("mtp", mtp), frozen, convention
    )
    report = count(
        lengths,
        [[n for image in _to_list("images", row) for n in _get_sides(image)] for row in pictures],
        _to_integer("batch", batch or 0),
        float(step_time or 0),
        _to_integer("gpus", gpus),
        gpu or "",
        float(peak_tflops or 0),
    )
    return json.loads(report)


def _check_rows(rows: list[list[int]], packed: bool | None) -> None:
    if packed or all(len(row) < 2 for row in rows):
        return
    if packed is not None:
        raise ValueError("'packed' is False, but a row of 'seq_lens' has several lengths")
    if all(length in (0, 1) for row in rows for length in row):
        raise ValueError(
            "'seq_lens' holds only zeros and ones, as a mask does. Give mask.sum(1) and "
            "packed=False, or packed=True if these are lengths"
        )


@functools.lru_cache(maxsize=16)
def _make_counter(*options: Any) -> Any:
    return library.make_flop_counter(*options)


def _read(config: Any) -> tuple[bytes, str]:
    """The config's bytes, and what messages call it."""
    if isinstance(config, (str, os.PathLike)):
        path = Path(config)
        path = path / "config.json" if path.is_dir() else path
        with path.open("rb") as file:
            return file.read(_MOST_READ), os.fsencode(path).decode(errors="replace")
    fields = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(fields, Mapping):
        raise TypeError(
            f"'config' must be a path, a dict or a transformers config, not {type(config).__name__}"
        )
    # A value that JSON lacks, such as a torch.dtype, is never a size.
    return json.dumps(dict(fields), default=str).encode(), "config"


def _to_list(name: str, values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        raise TypeError(f"'{name}' must be a list, but is {values!r}")
    return list(values)


def _to_integer(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"'{name}' needs whole numbers, but has {value!r}") from None
    if abs(number) >= 2**63:
        raise ValueError(f"'{name}' has {number}, which does not fit into 64 bits")
    return number


def _get_sides(image: Any) -> list[int]:
    if isinstance(image, str):
        sides = [int(side) if side.isdecimal() else None for side in image.lower().split("x")]
    else:
        sides = _to_list("images", image) if isinstance(image, Iterable) else []
    if len(sides) != 2 or None in sides:
        raise ValueError(f"'images' needs (height, width) or 'HxW' for each, but has {image!r}")
    return [_to_integer("images", side) for side in sides]
