"""Measures a model's FLOPs by running it in transformers, under torch's FLOP counter.

The counter gives the linear layers. Attention, the convolution and the delta rule are replaced by
stand-ins that count what they are handed, which for attention is the model's real mask.
"""

import functools
import re
import sys
from collections import Counter
from unittest import mock

import torch
import transformers
from model_configs import IMAGE_TOKEN
from torch.utils.flop_counter import FlopCounterMode
from transformers.masking_utils import eager_mask

#: A module's part is that of the first pattern in its path. Rotary angles are no model FLOPs.
PARTS = {
    r"rotary": None,
    r"merger|projector|vision_adapter|downsample": "vision_linear/merger",
    r"patch_embed": "vision_linear/patch_embed",
    r"vis.*\.head": "vision_linear/head",
    r"vis.*attn": "vision_linear/attention_proj",
    r"vis.*mlp": "vision_linear/mlp",
    r"lm_head": "linear/logits",
    r"indexer": "linear/indexer",
    r"hyper_connection|_hc$|layers\.\d+$": "linear/stream_mixer",
    r"\.ple": "linear/ngrams",
    r"self_attn": "linear/attention_proj",
    r"linear_attn": "linear/gdn_proj",
    r"shared_expert_gate": "linear/shared_expert_gate",
    r"shared_expert": "linear/shared_expert",
    r"experts": "linear/experts",
    r"\.(gate|router)$": "linear/router",
    r"mlp|feed_forward": "linear/mlp",
}


class Measurement:
    def __init__(self, folder):
        self.counts = Counter()
        transformers.AttentionInterface.register("counting", self.attend)
        transformers.AttentionMaskInterface.register("counting", eager_mask)
        self.config = transformers.AutoConfig.from_pretrained(folder)
        auto = transformers.AutoModelForCausalLM
        if hasattr(self.config, "vision_config"):
            auto = transformers.AutoModelForImageTextToText
        if self.config.model_type == "llama4_text":
            auto = transformers.Llama4ForCausalLM
        build = getattr(auto, "from_config", None) or auto._from_config
        torch.manual_seed(0)
        self.model = build(
            self.config, attn_implementation="counting", experts_implementation="eager"
        )
        self.paths = {module: path for path, module in self.model.named_modules()}

    def attend(self, module, q, k, v, attention_mask, **_):
        batch, heads, queries, size = q.shape
        if attention_mask is None:
            pairs = batch * queries * k.shape[2]
        else:
            pairs = int((attention_mask == 0).sum())
        in_tower = "vis" in self.paths[module]
        self.counts["vision_attention_core" if in_tower else "attention_core"] += (
            2 * heads * (size + v.shape[3]) * pairs
        )
        output = q.mean(3, keepdim=True) + k.mean() + v.mean()
        return output.expand(-1, -1, -1, v.shape[3]).contiguous().transpose(1, 2), None

    def select(self, stock, scores, mask, budget, group_size, **options):
        """torch has counted the scores of all groups, those that a query may not get too."""
        every = stock(scores, mask, scores.shape[2] * group_size, group_size, include_tail=False)
        text = self.config.get_text_config()
        if hasattr(text, "index_n_heads"):  # A second product weighs the heads.
            each = 2 * text.index_n_heads * (text.index_head_dim + 1)
        else:
            each = 2 * text.indexer_n_heads * text.indexer_head_dim
        self.counts["linear/indexer"] -= each * scores.numel()
        self.counts["linear/indexer_scores"] += each * int((every >= 0).sum()) // group_size
        return stock(scores, mask, budget, group_size, **options)

    def convolve(self, x, weight, *_, **__):
        self.counts["conv1d"] += 2 * x.numel() * weight.shape[-1]
        return x

    def recall(self, q, k, v, *_, **__):
        self.counts["gdn_core"] += 6 * v.numel() * k.shape[-1]
        return v, None

    def make_inputs(self, length, images):
        """One document, in which a text token comes before each image."""
        kind, tower = self.config.model_type, getattr(self.config, "vision_config", None)
        inputs, spans = {}, []
        if images and kind.startswith(("qwen", "glm")):
            grid = torch.tensor(
                [[1, h // tower.patch_size, w // tower.patch_size] for h, w in images]
            )
            values = tower.in_channels * tower.temporal_patch_size * tower.patch_size**2
            inputs = {"image_grid_thw": grid}
            inputs["pixel_values"] = torch.zeros(int(grid.prod(1).sum()), values)
            spans = (grid.prod(1) // tower.spatial_merge_size**2).tolist()
        elif images and kind == "gemma3":
            inputs["pixel_values"] = torch.zeros(len(images), 3, tower.image_size, tower.image_size)
            spans = [self.config.mm_tokens_per_image] * len(images)
        elif images:
            # The image processor cuts out tiles, and adds a thumbnail if there are several.
            grids = [h * w // tower.image_size**2 for h, w in images]
            tiles = sum(grid + (grid > 1) for grid in grids)
            inputs["pixel_values"] = torch.zeros(tiles, 3, tower.image_size, tower.image_size)
            side = tower.image_size // tower.patch_size * tower.pixel_shuffle_ratio
            spans = [int(side**2)] * tiles

        ids = [token for span in spans for token in [1] + [IMAGE_TOKEN] * span]
        ids = torch.tensor([ids + [1] * (length - len(ids))])
        assert ids.shape[1] == length
        if images and kind not in ("llama4", "glm5_next"):
            key = "token_type_ids" if kind == "gemma3" else "mm_token_type_ids"
            inputs[key] = (ids == IMAGE_TOKEN).int()
        return inputs | {"input_ids": ids, "use_cache": False}

    def run(self, length, images=(), backward=False):
        """Returns torch's counter."""
        stand_ins = {"causal_conv1d_fn": self.convolve, "torch_chunk_gated_delta_rule": self.recall}
        source = vars(sys.modules[type(self.model).__module__])
        stand_ins["chunk_kimi_delta_attention"] = self.recall
        if stock := source.get("select_compression_indices"):
            stand_ins["select_compression_indices"] = functools.partial(self.select, stock)
        inputs = self.make_inputs(length, images)
        with mock.patch.dict(source, stand_ins), FlopCounterMode(display=False) as counter:
            logits = self.model(**inputs).logits
            if backward:
                logits.sum().backward()
        return counter

    def add_document(self, length, images=()):
        by_module = self.run(length, images).get_flop_counts()
        totals = {path: sum(ops.values()) for path, ops in by_module.items() if path != "Global"}
        for path, total in totals.items():
            inner = [other for other in totals if other.startswith(path + ".")]
            children = [a for a in inner if not any(a.startswith(b + ".") for b in inner)]
            own = total - sum(totals[child] for child in children)
            name = path.partition(".")[2]
            layer, is_mixer, _ = name.partition("self_attn")
            if is_mixer and hasattr(self.model.get_submodule(layer + is_mixer), "conv1d"):
                name = name.replace("self_attn", "linear_attn")
            if own and (part := next(PARTS[key] for key in PARTS if re.search(key, name))):
                self.counts[part] += own


def measure(folder, lengths, images=()):
    """The forward FLOPs by part. The images are in the first document."""
    measurement = Measurement(folder)
    for index, length in enumerate(lengths):
        measurement.add_document(length, images if index == 0 else ())
    counts, text = measurement.counts, measurement.config.get_text_config()
    if text.model_type == "llama4_text":
        # transformers sends each token through all experts, and multiplies most by zero.
        counts["linear/experts"] *= text.num_experts_per_tok
        counts["linear/experts"] //= text.num_local_experts
    return dict(+counts)
