"""Trains with TRL's `SFTTrainer` on two ranks. test_training.py runs it with TRL on its path."""

import sys
from pathlib import Path

import datasets
import pytest
import torch
import transformers
from ranks import Ranks
from small_models import assert_close, make_samples, make_stock
from test_training import fake_clock, launched
from trl import SFTConfig, SFTTrainer

import gdnjit
from gdnjit.training import MfuCallback, use_context_parallel

#: They fill four rows of 100, which TRL pads to 128.
LENGTHS = [70, 30, 60, 40, 55, 25, 20, 90, 7, 3]


def train(group, folder):
    samples, weights = [sample + 3 for sample in make_samples(LENGTHS)], []
    stock = make_stock()
    want = sum(stock(s[None], labels=s[None]).loss.item() * (len(s) - 1) for s in samples) / 390
    work = gdnjit.flops(stock.config, LENGTHS)["training_total"]
    options = {"packing": True, "max_length": 100, "per_device_train_batch_size": 2, "bf16": False}
    options |= {"max_steps": 1, "logging_steps": 1, "optim": "sgd", "learning_rate": 0.5}
    options |= {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
    for is_split in (False, True):
        model = gdnjit.patch_transformers(make_stock())
        with launched(group), fake_clock() as ticks:
            trainer = SFTTrainer(
                model,
                SFTConfig(folder, **options),
                train_dataset=datasets.Dataset.from_dict(
                    {"input_ids": [s.tolist() for s in samples]}
                ),
                processing_class=transformers.ByT5Tokenizer(extra_ids=0),
                callbacks=[MfuCallback(peak_tflops=2.0), ticks],
            )
            (use_context_parallel(trainer) if is_split else trainer).train()
        log = trainer.state.log_history[0]
        assert log["loss"] == pytest.approx(want, rel=1e-5)
        assert (
            log["tflops_per_gpu"]
            == 2 * log["mfu"]
            == pytest.approx(work / 2 / 1e12, rel=1e-9, abs=0)
        )
        weights.append(
            {
                name: t - stock.state_dict()[name]
                for name, t in model.state_dict().items()
                if t.dim() > 1
            }
        )
    assert_close(*weights, limit=1e-3)


if __name__ == "__main__":
    torch.set_num_threads(1)
    # This process has only imported, so it may fork.
    with Ranks(Path(sys.argv[1]), {2: [0, 1]}, method="fork") as ranks:
        ranks.run(2, train, sys.argv[1])
