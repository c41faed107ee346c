"""`gdnjit.flops` takes its inputs in the forms that the command does."""

import json
import os

import pytest
import torch
from model_configs import LLAMA, QWEN35
from torch.utils.flop_counter import FlopCounterMode

import gdnjit


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_config_may_have_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "config.json").write_bytes(("\ufeff" + json.dumps(QWEN35)).encode(encoding))
    assert gdnjit.flops(tmp_path, [30]) == gdnjit.flops(QWEN35, [30])


def test_frozen_parts_may_be_joined_by_commas():
    training = gdnjit.flops(QWEN35, [30], ["16x16"], freeze="vision, merger")["training"]
    forward = gdnjit.flops(QWEN35, [30], ["16x16"])["forward"]
    assert training["vision_linear"] == forward["vision_linear"] > 0


@pytest.mark.parametrize("name", ["mod\u00e8le 100%", os.fsdecode(b"mod\xe8le")], ids=ascii)
def test_a_configs_path_may_hold_anything(tmp_path, name):
    (path := tmp_path / name).write_text(json.dumps(QWEN35))
    assert gdnjit.flops(path, [30]) == gdnjit.flops(QWEN35, [30])
    path.write_text("{}")
    with pytest.raises(ValueError, match=r"mod.le.*: 'model_type' is missing"):
        gdnjit.flops(path, [30])


def test_a_padded_batch_is_not_taken_for_one_packed_row():
    mask = torch.tensor([[1] * 30, [1] * 7 + [0] * 23])
    lengths, both = mask.sum(1), gdnjit.flops(QWEN35, [[30], [7]])["training_total"]

    def total(*arguments, **keywords):
        return gdnjit.flops(QWEN35, *arguments, **keywords)["training_total"]

    assert total(lengths) == total(lengths, batch=1) == both
    assert total(lengths, packed=False, batch=8) == 4 * both
    assert total(lengths, packed=True, batch=8) == total([lengths], batch=8) == 8 * both
    assert total(lengths, [["8x8"], []], packed=False) == total(lengths, ["8x8"])
    assert total([[1, 1]], packed=True) == total([1, 1])
    with pytest.raises(ValueError, match="2 lengths could be one row or as many"):
        total(lengths, batch=2)
    with pytest.raises(ValueError, match="as a mask does"):
        total(mask)
    with pytest.raises(ValueError, match="a row of 'seq_lens' has several lengths"):
        total([[30, 7]], packed=False)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("LlamaModel", {}),
        ("LlamaForQuestionAnswering", {}),
        ("LlamaForSequenceClassification", {}),
        ("LlamaForSequenceClassification", {"id2label": {"0": "score"}}),
        ("LlamaForTokenClassification", {"num_labels": 5}),
    ],
)
def test_the_head_is_that_of_the_models_class(tmp_path, name, fields):
    import transformers

    (tmp_path / "config.json").write_text(json.dumps(LLAMA | fields | {"architectures": [name]}))
    config = transformers.AutoConfig.from_pretrained(tmp_path, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        getattr(transformers, name)(config)(torch.ones(1, 9, dtype=torch.int64))
    counts, aten = counter.get_flop_counts()["Global"], torch.ops.aten
    linear = counts[aten.mm] + counts.get(aten.addmm, 0)
    for source in tmp_path, config:
        assert gdnjit.flops(source, [9])["forward"]["linear"] == linear


@pytest.mark.parametrize("name", ["Qwen3_5Model", "Qwen3_5TextModel"])
def test_a_class_without_a_head_has_no_logits(name):
    bare, whole = (gdnjit.flops(QWEN35 | more, [9]) for more in ({"architectures": [name]}, {}))
    logits = whole["training_breakdown"]["linear/logits"]
    assert bare["training_total"] == whole["training_total"] - logits


def test_an_endless_config_is_refused():
    with pytest.raises(ValueError, match="larger than 16 MiB"):
        gdnjit.flops("/dev/zero", [30])


def test_ir_text_keeps_its_byte_order_mark_and_its_limits():
    assert gdnjit.compile("\ufefffunc.func @f() {\r\nreturn\r\n}", device="cpu").name == "f"
    with pytest.raises(ValueError, match="nest more than 100 deep"):
        gdnjit.compile("#a = " + "[" * 101, device="cpu")


@pytest.mark.parametrize("ending", ["", "\u00e9" * 2000], ids=["bad byte", "cut in a letter"])
def test_a_message_may_quote_what_is_not_utf_8(ending):
    text = r'func.func @"\FF"(%a: i7) { return } //'
    for padding in "", " ":
        with pytest.raises(ValueError, match="'arg0' is 'i7'"):
            gdnjit.compile(text + padding + ending, device="cpu")
