"""gdnjit.megatron in the real Megatron Core. megatron_ranks.py has what each rank does."""

import importlib

import pytest
import torch
from harness import ROOT
from ranks import Ranks
from sweeps import sweep

pytestmark = pytest.mark.skipif(
    not (ROOT / ".venv/megatron").exists(), reason="scripts/test.sh installs megatron-core"
)
#: The third document has five segments of 64 tokens.
DOCUMENTS = [8, 0, 300, 44]


def call(*arguments):
    return importlib.import_module("megatron_ranks").call(*arguments)


@pytest.fixture(scope="module")
def on(tmp_path_factory):
    with Ranks(tmp_path_factory.mktemp("ranks"), {4: [0, 1, 2, 3]}) as ranks:
        yield lambda *arguments: ranks.run(4, call, *arguments)


@pytest.mark.parametrize("kind", ["gdn", "kda", "bounded kda"])
@pytest.mark.parametrize(("lengths", "rows"), [([70], 2), ([5, 0, 70, 1], 1)], ids=str)
def test_the_layer_matches_megatrons_torch_path(on, kind, lengths, rows):
    on(1, "compare_with_stock", kind, lengths, rows, {})


@sweep(kind=["kda"])
@pytest.mark.parametrize("kind", ["gdn", "kda"])
def test_other_activations_and_norms_match_too(on, kind):
    settings = {"activation_func": torch.nn.functional.gelu, "normalization": "LayerNorm"}
    on(1, "compare_with_stock", kind, [5, 70], 1, settings)


def test_padded_boundaries_come_before_the_others(on):
    on(1, "compare_padded_boundaries")


@pytest.mark.parametrize(
    ("kind", "part"), [("gdn", "gdn"), ("gdn", "gdn_norm_out"), ("kda", "gdn")]
)
def test_recomputation_changes_no_bit(on, kind, part):
    on(1, "compare_recomputed", kind, part)


@sweep(kind=["kda"], segment=[64])
@pytest.mark.parametrize(
    ("kind", "layout", "segment", "lengths", "rows"),
    [
        ("gdn", "zigzag", None, DOCUMENTS, 1),
        ("gdn", "zigzag", 64, DOCUMENTS, 1),
        ("gdn", "zigzag", 64, [300], 2),
        ("hybrid gdn", "contiguous", 64, [7, 301, 44], 1),
        ("hybrid gdn", "contiguous", None, [300], 2),
        ("kda", "zigzag", None, DOCUMENTS, 1),
        ("kda", "contiguous", 64, DOCUMENTS, 1),
    ],
    ids=str,
)
def test_context_parallelism_changes_no_bit_of_the_core(on, kind, layout, segment, lengths, rows):
    on(2, "compare_context_parallel", kind, layout, segment, lengths, rows)


def test_a_hybrid_stack_matches_stock_on_one_rank(on):
    on(2, "compare_stacks")


def test_a_micro_batch_may_bring_its_own_group(on):
    on(2, "compare_context_parallel", "gdn", "zigzag", None, DOCUMENTS, 1, True)


def test_layers_share_a_context(on):
    assert on(2, "count_contexts") == [3, None, 3, None]


@pytest.mark.parametrize("kind", ["gdn", "kda"])
def test_tensor_sequence_and_context_parallelism_with_megatrons_checkpoints(on, kind, tmp_path):
    on(4, "compare_tensor_parallel", kind, tmp_path)


def test_a_shard_that_does_not_fit_is_refused(on):
    on(2, "check_refusals")


def test_specs_are_converted_or_refused(on):
    on(1, "check_specs")


def test_another_release_is_refused(on):
    on(1, "check_other_release")
