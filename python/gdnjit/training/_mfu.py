"""Logs a training run's true FLOP rate."""

import inspect
import math
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from transformers import PreTrainedModel, TrainerCallback
from transformers.trainer_callback import CallbackHandler, DefaultFlowCallback

from .._checks import refuse
from .._flops import flops
from .._kcp.calls import outside_graphs
from ._batches import find_pad_token, read_samples


class MfuCallback(TrainerCallback):
    """Adds "tflops_per_gpu" and "mfu" to a `Trainer`'s logs, for the steps since the last log.

    It counts what `gdnjit.flops` does for each batch's real samples and images, over all ranks.
    The time includes loading data, but not evaluating or saving. The last log has the whole
    run's, as "train_tflops_per_gpu" and "train_mfu". The model need not be patched.

    Args:
        gpu, peak_tflops: What the MFU is a fraction of. By default, the GPU that trains.
        freeze: The parts that are not trained. By default, `requires_grad` tells.
        options: Other keywords of `gdnjit.flops`, such as `convention`.
    """

    def __init__(
        self,
        gpu: str | None = None,
        peak_tflops: float | None = None,
        freeze: str | Iterable[str] | None = None,
        **options: Any,
    ) -> None:
        for name in options.keys() - {"bidirectional", "mtp", "convention"}:
            raise TypeError(f"MfuCallback has no option '{name}'")
        self._given, self._freeze = {"gpu": gpu, "peak_tflops": peak_tflops}, freeze
        self._options = options
        self._hook: Any = None

    def on_train_begin(
        self, args: Any, state: Any, control: Any, model: Any, processing_class: Any, **_: Any
    ) -> None:
        # `shard_batch` does without this package.
        from accelerate.state import AcceleratorState  # type: ignore[import-untyped]

        plan = AcceleratorState().parallelism_config
        if plan is not None and plan.cp_size * plan.sp_size > 1:
            raise refuse("parallelism_config", "cuts rows before the model sees their samples")
        #: How many ranks see each batch.
        self._copies = getattr(model, "tp_size", None) or getattr(plan, "tp_size", 1)
        self._config, self._pad = _describe(model), find_pad_token(processing_class)
        self._options["freeze"] = _find_frozen(model) if self._freeze is None else self._freeze
        self._peak = self._find_peak(args.device)
        self._go_first()
        if self._hook is not None:
            self._hook.remove()  # The last run has failed.

        def count(module: Any, positional: Any, keywords: Any) -> None:
            if module.training and torch.is_grad_enabled():
                self._count(dict(zip(("input_ids", "attention_mask"), positional), **keywords))  # noqa: B905

        self._hook = model.register_forward_pre_hook(outside_graphs(count), with_kwargs=True)
        #: This rank's FLOPs and seconds, in the whole run and at its last log.
        self._work, self._seconds, self._logged = 0, 0.0, (0, 0.0)
        self._resume()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        pauses = control.should_log or control.should_evaluate or control.should_save
        if args.device.type == "cuda" and (pauses or control.should_training_stop):
            torch.cuda.synchronize()
        self._seconds += time.perf_counter() - self._start
        self._resume()

    def _resume(self, *_: Any, **__: Any) -> None:
        self._start = time.perf_counter()

    on_epoch_begin = on_evaluate = on_save = _resume

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        # All ranks make these two kinds of log together.
        is_last = "train_runtime" in logs
        if self._hook is None or not (is_last or "loss" in logs):
            return
        work, seconds = (0, 0.0) if is_last else self._logged
        self._logged = self._work, self._seconds
        own = [(self._work - work) / self._copies, (self._seconds - seconds) * max(args.n_gpu, 1)]
        sums = torch.tensor(own, dtype=torch.float64)
        if args.world_size > 1:
            dist.all_reduce(sums := sums.to(args.device))
        if not sums.all():
            return
        rates = {"tflops_per_gpu": float(sums[0] / sums[1]) / 1e12}
        if self._peak:
            rates["mfu"] = rates["tflops_per_gpu"] / self._peak
        for entry in (logs, state.log_history[-1]):
            entry.update({"train_" * is_last + name: rate for name, rate in rates.items()})

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._hook.remove()
        self._hook = None

    def _count(self, batch: Mapping[str, Any]) -> None:
        if (ctx := batch.get("cp_context")) is None:
            lengths = read_samples(batch, self._pad)[1]
        else:
            lengths = [] if ctx.rank else ctx.partition.edges.diff().tolist()
        if lengths:
            images = _list_images(self._config, batch)
            report = flops(self._config, lengths, images, packed=True, **self._options)
            self._work += report["training_total"]

    def _find_peak(self, device: torch.device) -> float | None:
        """It also refuses a model or an option that cannot be counted, before the first step."""

        def ask(**gpu: Any) -> float | None:
            report = flops(self._config, [1], step_time=1.0, **gpu, **self._options)
            return report.get("peak_tflops")

        if (peak := ask(**self._given)) or device.type != "cuda":
            return peak
        try:
            return ask(gpu=torch.cuda.get_device_name(device))
        except ValueError as error:
            warnings.warn(f"MfuCallback logs no MFU: {error}", stacklevel=1)
            return None

    def _go_first(self) -> None:
        """`Trainer` puts TensorBoard and its like before a user's callbacks, to miss what they add.

        Its list is given to no event, so this finds it among the callers. Moving a callback to an
        earlier place does not disturb the loop that has reached it.
        """
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), CallbackHandler):
            frame = frame.f_back
        if frame and self in (callbacks := frame.f_locals["self"].callbacks):
            callbacks.remove(self)
            # That one decides whether a step is followed by a log.
            has_flow = bool(callbacks) and isinstance(callbacks[0], DefaultFlowCallback)
            callbacks.insert(int(has_flow), self)


def _describe(model: Any) -> dict[str, Any]:
    """A config names the head of its checkpoint, which need not be the one that trains."""
    inner = next(
        (module for module in model.modules() if isinstance(module, PreTrainedModel)), None
    )
    # FSDP and the patch derive classes of their own.
    known = (c for c in type(inner).__mro__ if c.__module__.startswith("transformers.models."))
    names = [c.__name__ for c in known if not c.__name__.endswith("PreTrainedModel")]
    return model.config.to_dict() | ({"architectures": names[-1:]} if names else {})


def _list_images(config: Mapping[str, Any], batch: Mapping[str, Any]) -> list[tuple[int, int]]:
    """In pixels. A video's pairs of frames attend alone, and so count as images."""
    grids = [batch.get(name) for name in ("image_grid_thw", "video_grid_thw")]
    if rows := [row for grid in grids if grid is not None for row in grid.tolist()]:
        patch = config["vision_config"]["patch_size"]
        return [(h * patch, w * patch) for frames, h, w in rows for _ in range(frames)]
    if (pixels := batch.get("pixel_values")) is None:
        return []
    return [tuple(pixels.shape[-2:])] * math.prod(pixels.shape[:-3])


def _find_frozen(model: Any) -> list[str]:
    """A part with adapters, such as LoRA's, is frozen but passes gradients."""
    ends = {"language.embeddings": model.get_input_embeddings()}
    ends["language.logits"] = model.get_output_embeddings()
    parts: dict[int, list[str]] = {}
    for part, module in ends.items():
        for parameter in () if module is None else module.parameters():
            parts.setdefault(id(parameter), []).append(part)
    sizes, trained = Counter[str](), Counter[str]()
    for name, parameter in model.named_parameters():
        part = "vision" if "visual" in name or "vision" in name else "language.layers"
        part = "merger" if "merger" in name or "projector" in name else part
        size = getattr(parameter, "ds_numel", parameter.numel())
        for each in parts.get(id(parameter), [part]):
            sizes[each] += size
            trained[each] += size * parameter.requires_grad
    for part, size in sizes.items():
        if 0.2 * size < trained[part] < 0.9 * size:
            problem = f"'{part}' is partly frozen, and counts as the greater part of it does"
            warnings.warn(f"{problem}. Give MfuCallback a 'freeze'", stacklevel=1)
    if trained["language.layers"]:
        del sizes["language.embeddings"]  # Gradients go down to the first layer.
    return [part for part, size in sizes.items() if 2 * trained[part] < size]
