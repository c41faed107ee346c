"""`gdnjit.flops` takes its inputs in the forms that the command does."""

import json

import pytest
from model_configs import QWEN35

import gdnjit


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_config_may_have_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "config.json").write_bytes(("\ufeff" + json.dumps(QWEN35)).encode(encoding))
    assert gdnjit.flops(tmp_path, [30]) == gdnjit.flops(QWEN35, [30])


def test_frozen_parts_may_be_joined_by_commas():
    training = gdnjit.flops(QWEN35, [30], ["16x16"], freeze="vision, merger")["training"]
    forward = gdnjit.flops(QWEN35, [30], ["16x16"])["forward"]
    assert training["vision_linear"] == forward["vision_linear"] > 0
