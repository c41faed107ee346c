"""What the patch adds around a model's blocks and heads.

Their classes stay as they are, since FSDP and other libraries replace those.
"""

import inspect
from functools import partial
from typing import Any, TypeGuard

from torch import nn
from transformers.loss.loss_utils import LOSS_MAPPING
from transformers.utils.import_utils import is_tracing

from .._checks import refuse
from . import decoder, layer
from .caches import find_cache, has_states
from .families import get_family, get_part
from .host import Host
from .masks import Reading, read_mask
from .samples import KEYWORD, find_samples
from .shard import SHARD, check_layers, find_shard

#: How the names of heads end that pick one token, or a span, out of a whole row.
_POOLING = ("ForSequenceClassification", "ForQuestionAnswering")


def add_hooks(model: nn.Module) -> None:
    remove_hooks(model)
    for module in model.modules():
        known: Any = next((cls for cls in type(module).__mro__ if get_family(cls)), None)
        if known is None:
            continue
        if known.__name__.endswith("DecoderLayer"):
            names = list(inspect.signature(known.forward).parameters)[1:]
            for name, child in module.named_children():
                for part in {"layer", "attention"} & set(map(get_part, type(child).__mro__)):
                    hook = partial(_mark_samples, names, name, part == "layer")
                    module.register_forward_pre_hook(hook, with_kwargs=True)
        elif known.__name__.endswith(_POOLING):
            module.register_forward_pre_hook(partial(_refuse_shards), with_kwargs=True)
        elif known.__name__.endswith("ForTokenClassification"):
            module.register_forward_pre_hook(partial(_refuse_mean), with_kwargs=True)
        elif hasattr(module, "lm_head"):
            own = getattr(module, "_loss_function", getattr(module, "loss_type", None))
            module.loss_function = partial(_compute_loss, own)


def remove_hooks(model: nn.Module) -> None:
    for module in model.modules():
        for key, hook in list(module._forward_pre_hooks.items()):
            if _is_ours(hook):
                del module._forward_pre_hooks[key], module._forward_pre_hooks_with_kwargs[key]
        if _is_ours(loss := vars(module).get("_loss_function")):
            del module._loss_function
            if callable(loss.args[0]):
                module.loss_function = loss.args[0]


def _is_ours(hook: Any) -> TypeGuard[partial[Any]]:
    return isinstance(hook, partial) and getattr(hook.func, "__module__", None) == __name__


def _mark_samples(
    names: list[str], child: str, is_linear: bool, block: Any, positional: Any, keywords: Any
) -> Any:
    """Does the decoder's work for a block that is called without it, as in a pipeline."""
    if KEYWORD in keywords:
        return None
    arguments, mixer = dict(zip(names, positional), **keywords), getattr(block, child)  # noqa: B905
    hidden, (cache_name, cache) = arguments[names[0]], find_cache(arguments)
    if (shard := find_shard(hidden, arguments)) is not None:
        if not is_linear:
            check_layers(mixer.config)
        return positional, keywords | {KEYWORD: None, SHARD: shard}
    if is_linear:
        continues = has_states(cache, mixer.layer_idx)
        samples = layer.find_alone(hidden, arguments, cache_name if continues else None)
        return positional, keywords | {KEYWORD: samples}

    host, config = Host(not is_tracing(hidden)), mixer.config
    if cache is not None and cache.get_seq_length(mixer.layer_idx) > 0:
        return None
    if find_samples(hidden, arguments, Reading(), host, cache_name=None) is None:
        return None
    kind, mask = config.layer_types[mixer.layer_idx], arguments.get("attention_mask")
    if kind == decoder.INDEXED:
        raise refuse("position_ids", "and other marks of samples need the whole text model here")
    reading = read_mask(mask, hidden, 0, host)
    samples = find_samples(hidden, arguments, reading, host, cache_name=None)
    changes = decoder.direct_layers(kind, config, hidden, arguments, reading, samples, False, host)
    if isinstance(masks := changes["attention_mask"], dict):
        changes["attention_mask"] = masks[kind]
    # Checkpointing wants the tensors that it was given by position in the same way.
    given = (changes.pop(name, value) for name, value in zip(names, positional))  # noqa: B905
    return tuple(given), keywords | changes


def _refuse_shards(head: Any, positional: Any, keywords: Any) -> None:
    if keywords.get("cp_context") is not None:
        raise refuse("cp_context", f"is not supported by a {type(head).__name__}")


def _refuse_mean(head: Any, positional: Any, keywords: Any) -> None:
    """For a head whose loss takes no count of labels."""
    if keywords.get("cp_context") is not None and keywords.get("labels") is not None:
        problem = "would be averaged within this rank's tokens; compute the loss from the logits"
        raise refuse("labels", problem)


def _compute_loss(own: Any, *positional: Any, **keywords: Any) -> Any:
    """`own` is the head's function, or its name. Only here do the labels meet the context."""
    if keywords.get("cp_context") is not None and keywords.get("shift_labels") is None:
        raise refuse(
            "labels",
            "would be shifted within this rank's tokens. Shift the whole row's and pass them as "
            "'shift_labels' too, as gdnjit.training.shard_batch does",
        )
    function = own if callable(own) else LOSS_MAPPING.get(own, LOSS_MAPPING["ForCausalLM"])
    return function(*positional, **keywords)
