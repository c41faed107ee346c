"""examples/finetune_qwen35.py, on a few steps."""

import json
import runpy
import subprocess
import sys

import pytest
import torch
import transformers
from harness import EXAMPLES
from small_models import make_stock, torch_fallback  # noqa: F401
from tokenizers.pre_tokenizers import ByteLevel

import gdnjit

SCRIPT = str(EXAMPLES / "finetune_qwen35.py")
SHORT = ["--steps", "6", "--tokens", "400", "--learning-rate", "3e-3", "--device", "cpu"]


@pytest.fixture
def finetune(monkeypatch, tmp_path):
    """Runs the example in this process, which saves the imports. Returns its log."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *SHORT, "--log", "log.jsonl", *arguments])
        runpy.run_path(SCRIPT, run_name="__main__")
        return [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)
    yield run
    torch.use_deterministic_algorithms(False)


def test_it_follows_stock_repeats_its_bits_and_logs_true_flops(finetune, tmp_path, capsys):
    log = finetune("--compare", "--output", "first")
    assert "6/6" in capsys.readouterr().err
    assert [record["step"] for record in log] == [1, 2, 3, 4, 5, 6]
    assert max(len(record["seq_lens"]) for record in log) > 2
    assert log[-1]["loss"] < log[0]["loss"] - 0.5
    for record in log:
        assert record["loss"] == pytest.approx(record["stock_loss"], abs=1e-4)
        assert record["flops"] == gdnjit.flops("first", record["seq_lens"])["training_total"]
        assert record["tflops"] == pytest.approx(record["flops"] / record["seconds"] / 1e12)

    # torch's own sums depend on the number of threads.
    script = (
        f"import runpy, torch; torch.set_num_threads({torch.get_num_threads()}); "
        f"runpy.run_path({SCRIPT!r}, run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", script, *SHORT, "--output", "second"], check=True)
    finetune("--seed", "1", "--output", "third")
    first, second, third = (
        (tmp_path / name / "model.safetensors").read_bytes()
        for name in ("first", "second", "third")
    )
    assert first == second != third
    assert finetune("--model", "first", "--steps", "1")[0]["loss"] < log[0]["loss"] - 0.5


def test_a_saved_vision_model_and_the_users_files(finetune, tmp_path):
    make_stock("vision", vocab_size=300).save_pretrained("model")
    # For this type of model, transformers loads Qwen's tokenizer whichever one was saved.
    vocabulary = {byte: number for number, byte in enumerate(ByteLevel.alphabet())}
    transformers.Qwen3_5Tokenizer(vocabulary, []).save_pretrained("model")
    (tmp_path / "a.txt").write_bytes("\ufeffone\r\ntwo\r\n \r\nthré".encode())
    (tmp_path / "b.jsonl").write_text('{"text": "a\\n\\nb"}\n\n' + json.dumps({"text": "x" * 50}))
    files = ["--text", "a.txt", "b.jsonl"]
    log = finetune("--model", "model", *files, "--tokens", "30", "--checkpointing", "--compare")
    # The bytes and an end mark. The 50 letters take two rows.
    assert {length for record in log for length in record["seq_lens"]} == {8, 6, 5, 30, 21}
    assert log[-1]["loss"] == pytest.approx(log[-1]["stock_loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b" \n\n", "no text"),
        ("a.txt", b"\xff\xfe", "a.txt is not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}', "a.jsonl:2 is not a JSON object"),
        ("absent.txt", None, "absent.txt"),
    ],
)
def test_bad_files(finetune, tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        finetune("--text", name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "abacus"], "cannot use abacus"),
        (["--device", "cuda:99"], "cannot use cuda:99"),
        (["--learning-rate", "-1"], "must be a positive number"),
        (["--learning-rate", "nan"], "must be a positive number"),
        (["--log", "./a.txt"], "would overwrite the text"),
    ],
)
def test_bad_options(finetune, tmp_path, capsys, arguments, message):
    (tmp_path / "a.txt").write_text("words")
    with pytest.raises(SystemExit):
        finetune("--text", "a.txt", *arguments)
    assert message in capsys.readouterr().err
    assert (tmp_path / "a.txt").read_text() == "words"


def test_a_run_that_diverges_saves_nothing(finetune, tmp_path):
    with pytest.raises(SystemExit, match=r"the loss of step \d is nan"):
        finetune("--learning-rate", "1e30", "--output", "tuned")
    assert not any((tmp_path / "tuned").iterdir())
