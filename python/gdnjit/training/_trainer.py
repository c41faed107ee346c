"""Context parallelism in transformers' `Trainer`.

Each rank draws its batch as ever. The ranks of a group then work through their batches together,
one after another. So the data, the steps and the updates are those of plain data parallelism.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer

from .. import det
from .._checks import Segment, refuse
from .._kcp.partition import take_integer
from .._transformers import patch_transformers
from .._transformers.shard import check_layers
from ._batches import IGNORED, find_pad_token, shard_batch

_T = TypeVar("_T")


def use_context_parallel(
    trainer: _T,
    ranks: int | None = None,
    *,
    layout: str = "zigzag",
    segment: Segment = "auto",
    align: bool = False,
) -> _T:
    """Splits each of the trainer's training batches over `ranks` neighbouring ranks, or over all.

    All ranks call it. It patches the model, and changes `trainer` in place and returns it. The
    keywords are those of `shard_batch`. Evaluation is not split.
    """
    _check_trainer(trainer)
    own: Any = trainer
    world = own.args.world_size
    size = world if ranks is None else take_integer("ranks", ranks)
    if size < 1 or world % size:
        raise refuse("ranks", f"must divide the {world} ranks that train, but is {size}")
    det.partition_det_kcp([0], size, layout, segment)
    config = own.model.config.get_text_config()
    if hasattr(config, "layer_types"):
        check_layers(config)
    patch_transformers(own.model)
    group = dist.new_subgroups(size)[0] if size < world else None
    widths = [m.kernel_size[0] for m in own.model.modules() if isinstance(m, torch.nn.Conv1d)]
    options: dict[str, Any] = {"layout": layout, "segment": segment, "align": align}
    options |= {"device": own.args.device, "conv_kernel_size": max(widths)}
    options |= {"pad_token_id": find_pad_token(own.processing_class)}
    step, compute = own.training_step, own.compute_loss
    # A shard's fraction of its batch's labels. The loss is multiplied by it, and so is the count
    # that the loss is given. That suits a mean over the shard as well as a sum over the count.
    weight = 0.0
    has_had_loss = False

    def training_step(model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        nonlocal weight
        if inputs.get("labels") is None:
            raise refuse("labels", "must be in each batch that is split over ranks")
        counted = {**inputs, "num_items_in_batch": num_items_in_batch}
        batches = [{n: v.cpu() if isinstance(v, Tensor) else v for n, v in counted.items()}] * size
        if size > 1:
            dist.all_gather_object(batches, batches[0], group)
        losses = []
        for number, batch in enumerate(batches, 1):
            shard = shard_batch(batch | {"num_items_in_batch": None}, group, **options)
            labels, mean = (shard["shift_labels"] != IGNORED).sum(), shard.pop("num_items_in_batch")
            # A batch without labels still has its routers' loss.
            is_labelled = (batch.get("shift_labels", batch["labels"][:, 1:]) != IGNORED).any()
            weight = (int(labels) / mean if is_labelled else 1) / size
            if (count := batch["num_items_in_batch"]) is not None:
                count = max(1.0, float(count) * weight)
            with _accumulating(own, model) if number < size else contextlib.nullcontext():
                losses.append(step(model, shard, count))
        return torch.stack(losses).sum()

    def compute_loss(model: Any, inputs: Any, *positional: Any, **keywords: Any) -> Any:
        nonlocal has_had_loss
        is_shard, loss = "cp_context" in inputs, compute(model, inputs, *positional, **keywords)
        if not is_shard:
            return loss
        if not has_had_loss and (inputs["shift_labels"] != IGNORED).any():
            if not loss.abs() > 0:
                problem = f"has a first loss of {loss.item()}: its compute_loss must read"
                raise refuse("trainer", f"{problem} 'shift_labels', since a shard has no 'labels'")
            has_had_loss = True
        # A mean over no labels is NaN, but the other ranks wait for its backward.
        return (loss if weight else loss.nan_to_num()) * weight

    own.training_step, own.compute_loss = training_step, compute_loss
    return trainer


@contextlib.contextmanager
def _accumulating(trainer: Any, model: Any) -> Iterator[None]:
    """For a backward that another follows. FSDP still reduces, since that frees its gradients."""
    accelerator = trainer.accelerator
    syncs, accelerator.sync_gradients = accelerator.sync_gradients, False
    try:
        with (
            model.no_sync()
            if isinstance(model, DistributedDataParallel)
            else contextlib.nullcontext()
        ):
            yield
    finally:
        accelerator.sync_gradients = syncs


def _check_trainer(trainer: Any) -> None:
    if not isinstance(trainer, Trainer):
        raise TypeError(f"'trainer' must be a Trainer, but is {type(trainer).__name__}")
    shares_batches = trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1
    for is_wrong, problem in (
        ("training_step" in vars(trainer), "has had its training_step replaced, as by this call"),
        (shares_batches, "has tensor, context or sequence parallelism of its own"),
        (trainer.args.n_gpu > 1, "has several GPUs in one process; start it with torchrun"),
        (trainer.model_init is not None, "has a model_init, whose models would not be patched"),
        (trainer.model.get_output_embeddings() is None, "has a model that does not predict tokens"),
        (trainer.neftune_noise_alpha is not None, "has NEFTune, whose noise depends on the cuts"),
        (trainer.label_smoother is not None, "smooths labels, which shifts them within a shard"),
        (trainer.compute_loss_func is not None, "has a compute_loss_func, which sees one shard"),
    ):
        if is_wrong:
            raise refuse("trainer", problem)
