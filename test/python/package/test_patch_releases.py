"""The patch under other releases of transformers: the oldest, and ones that do not exist yet."""

import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import transformers
from harness import ROOT
from small_models import (
    CACHE,
    assert_close,
    make_cache,
    make_samples,
    make_stock,
    pack,
    run,
    run_alone,
    torch_fallback,  # noqa: F401
)
from transformers.models.qwen3_5 import modeling_qwen3_5 as modeling

import gdnjit

OLDEST = ROOT / ".venv/oldest-transformers"
LAYER, BLOCK = modeling.Qwen3_5GatedDeltaNet, modeling.Qwen3_5DecoderLayer
#: What the installed release calls the cache in a linear-attention layer.
NAME = list(inspect.signature(LAYER.forward).parameters)[2]


@pytest.fixture
def alter(monkeypatch):
    """Gives a stock class the forward that it would have with these changes to its text."""

    def replace(cls, old, new):
        source = textwrap.dedent(inspect.getsource(inspect.unwrap(cls.forward)))
        source = source[source.index("def forward") :]
        assert old in source
        found = {}
        exec(source.replace(old, new), vars(modeling), found)
        monkeypatch.setattr(cls, "forward", found["forward"])

    return replace


@torch.no_grad()
def test_a_release_with_another_formula_and_keyword_works(alter):
    before = run_alone(make_stock(), make_samples([9]))
    source = inspect.getsource(inspect.unwrap(LAYER.forward))
    source = textwrap.dedent(source[source.index("    def forward") :])
    changed = source.replace("b.sigmoid()", "0.5 * b.sigmoid()")
    changed = changed.replace(f"{NAME}:", "memory:").replace(
        "    hidden_states = apply_mask", f"    {NAME} = memory\n    hidden_states = apply_mask"
    )
    alter(LAYER, source, changed)
    alter(BLOCK, f"{NAME}={CACHE},\n            attention_mask", f"memory={CACHE}, attention_mask")

    stock, patched = make_stock(), gdnjit.patch_transformers(make_stock())
    assert not torch.allclose(run_alone(stock, make_samples([9])), before, atol=1e-2)
    samples = make_samples((5, 1, 3))
    assert_close(run(patched, pack(samples)), run_alone(stock, samples))
    cache = {CACHE: make_cache(stock)}
    pieces = [patched(sample[None], **cache).logits[0] for sample in samples]
    assert_close(torch.cat(pieces), run_alone(stock, [torch.cat(samples)]))


@pytest.mark.parametrize(
    ("cls", "old", "new", "cause"),
    [
        (LAYER, "g=g,", "g=g, decay_first=False,", "decay_first"),
        (
            LAYER,
            "=recurrent_state,",
            "=recurrent_state if seq_len == 1 else None,",
            "second prefill",
        ),
        (LAYER, "**kwargs,\n", "\n", "missing 1 required keyword"),
        (BLOCK, "**kwargs,\n", "\n", "a packed row is off"),
    ],
    ids=["a new option", "no state", "no keywords for kernels", "no keywords for layers"],
)
def test_a_release_that_does_not_fit_is_refused(alter, cls, old, new, cause):
    alter(cls, old, new)
    model = make_stock()
    with pytest.raises(RuntimeError, match=f"does not fit Qwen3_5TextModel .*{cause}"):
        gdnjit.patch_transformers(model)
    assert "gdnjit" not in repr(model)


def test_a_release_whose_kernel_means_something_else_is_refused(monkeypatch):
    monkeypatch.setattr(modeling, "l2norm", lambda x, **_: x / x.abs().sum(-1, keepdim=True))
    with pytest.raises(RuntimeError, match="a prefill is off"):
        gdnjit.patch_transformers(make_stock())


def test_the_trial_neither_feels_nor_changes_its_surroundings(alter):
    accelerate = pytest.importorskip("accelerate")
    alter(LAYER, "beta", "beta")  # The same forward anew, so the trial runs.
    model, seed, scope = make_stock(), torch.get_rng_state(), dict(vars(modeling))
    with (
        accelerate.init_empty_weights(),
        torch.device("meta"),
        torch.autocast("cpu"),
        gdnjit.testing.emulate("sm_80"),
    ):
        gdnjit.patch_transformers(model)
    assert torch.equal(torch.get_rng_state(), seed)
    assert all(getattr(modeling, name) is value for name, value in scope.items())


def test_another_librarys_gpu_norms_do_not_fail_the_trial(monkeypatch):
    class Fused(modeling.Qwen3_5RMSNorm):
        def forward(self, x):
            raise RuntimeError("needs a GPU")

    monkeypatch.setattr(modeling, "Qwen3_5RMSNorm", Fused)
    assert "gdnjit" in repr(gdnjit.patch_transformers(make_stock()))


def test_an_old_release_is_refused(monkeypatch):
    model = make_stock()
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "5.2.0")
    with pytest.raises(RuntimeError, match=r"5\.17 or later, but found 5\.2\.0"):
        gdnjit.patch_transformers(model)


def test_the_patchs_tests_pass_under_the_oldest(session_cache, tmp_path):
    if transformers.__version__.startswith("5.17."):
        pytest.skip("the oldest transformers is the one that is installed")
    if not (OLDEST / "transformers").is_dir():
        pytest.skip("scripts/test.sh has not put transformers 5.17 into .venv/oldest-transformers")
    path = os.pathsep.join(filter(None, [str(OLDEST), os.environ.get("PYTHONPATH")]))
    files = sorted(Path(__file__).parent.glob("test_patch*.py"))
    # These cost most, and what they check does not depend on the release.
    costly = "16_bits or each_back_end or trained or compiled or dynamic_sizes or not_import"
    options = ["--program-cache", session_cache, "--basetemp", tmp_path]
    # The newer hub announces a plugin that the older one lacks.
    options += ["-p", "no:cacheprovider", "-p", "no:huggingface_hub"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *files, *options, "-k", f"not ({costly})"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "the oldest transformers is the one that is installed" in result.stdout
