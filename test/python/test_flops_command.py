"""`gdn flops`: steps and MFU, MTP, files of rows, IR, and what it refuses."""

import copy
import json
import subprocess

import pytest
from harness import BUILD, EXAMPLES
from model_configs import (
    DENSE,
    EXPERTS,
    GEMMA3,
    LLAMA,
    LLAMA4,
    LLAMA4_TOWER,
    LLAMA4_VISION,
    QWEN3_VL,
    QWEN35,
    QWEN35_9B,
    SIGLIP,
    count,
    row_options,
    text_model,
    vision_model,
    write_config,
)

STEP = ("--batch", 32, "--step-time", 3.8133, "--gpus", 8, "--gpu", "H20")
IMAGE = [(864, 1152)]
#: Of attention over one pair of tokens, in one layer of DENSE.
PAIR = 4 * 6 * 16


def refuses(gdn, *arguments, naming):
    process = gdn("flops", *arguments, status=2)
    assert process.stdout == ""
    for words in [naming] if isinstance(naming, str) else naming:
        assert words in process.stderr


# Steps


@pytest.mark.parametrize(
    ("images", "options", "tflops"),
    [
        ([], [], 64.58),
        (IMAGE, [], 80.84),
        (IMAGE, ["--mtp", 1], 91.04),
        (IMAGE, ["--mtp", 1, "--freeze", "vision"], 80.36),
    ],
)
def test_the_public_run(gdn, images, options, tflops):
    report = count(gdn, QWEN35_9B, [1280], images, *STEP, *options)
    assert round(report["tflops_per_gpu"], 2) == tflops
    assert report["mfu"] == report["tflops_per_gpu"] / 148
    assert report["warnings"] == []
    assert any("--mtp 1" in note for note in report["notes"]) == ("--mtp" not in options)


def test_the_public_runs_log_is_reproduced_and_flagged(gdn):
    config = write_config(gdn, QWEN35_9B)
    options = ["--seq-lens", 4096, "--mtp", 1, *STEP]
    report = gdn.json("flops", config, *options)
    assert round(report["tflops_per_gpu"]) == 242
    (warning,) = report["warnings"]
    assert "163.5% is above 100%" in warning
    assert f"gdn: warning: {warning}" in gdn("flops", config, *options).stderr


@pytest.mark.parametrize(
    ("gpu", "peak"),
    [
        ("H100", 989),
        ("h100-sxm", 989),
        ("NVIDIA H100 80GB HBM3", 989),
        ("H100_PCIe", 756),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("H200", 989),
        ("GB200", 2500),
        ("NVIDIA GeForce RTX 4090", 165),
    ],
)
def test_a_gpu_is_found_however_it_is_spelt(gdn, gpu, peak):
    assert count(gdn, LLAMA, [9], [], "--step-time", 1, "--gpu", gpu)["peak_tflops"] == peak


def test_mfu_needs_a_peak_which_may_be_any(gdn):
    assert "tflops_per_gpu" not in count(gdn, LLAMA, [9])
    report = count(gdn, LLAMA, [9], [], "--step-time", 0.5)
    assert report["tflops_per_gpu"] == pytest.approx(report["training_total"] * 2e-12)
    assert report["mfu"] is None
    with_peak = count(gdn, LLAMA, [9], [], "--step-time", 0.5, "--peak-tflops", 4)
    assert with_peak["mfu"] == report["tflops_per_gpu"] / 4


@pytest.mark.parametrize("option", [("--gpu", "H20"), ("--peak-tflops", 4), ("--gpus", 8)])
def test_gpus_without_a_step_time_are_noted(gdn, option):
    assert count(gdn, LLAMA, [9], [], *option)["notes"] == ["TFLOP/s and MFU need a step time too"]
    assert count(gdn, LLAMA, [9], [], *option, "--step-time", 1)["notes"] == []


def test_the_tables_columns_stay_apart_at_any_size(gdn):
    table = gdn("flops", write_config(gdn, LLAMA), "--seq-lens", 10**18).stdout.split("\n\n")[1]
    assert {len(line.split()) for line in table.splitlines()} == {5}


def test_counts_beyond_64_bits_are_exact(gdn):
    s, batch = 2**40 - 1, 10**15 + 1
    one, long = count(gdn, LLAMA, [1]), count(gdn, LLAMA, [s], [], "--batch", batch)
    total = s * one["forward"]["linear"] + 4 * PAIR * s * (s + 1) // 2
    assert long["forward"]["total"] == total > 10**21
    assert long["training_total"] == 3 * batch * total


# Options


def test_an_mtp_layer_by_hand(gdn):
    lengths, h = [20, 7], 48
    tokens, pairs = sum(lengths), sum(s * (s + 1) // 2 for s in lengths)
    plain = count(gdn, QWEN35, lengths)["forward"]
    report = count(gdn, QWEN35, lengths, [], "--mtp", 2)
    # q, its gate and o; k and v; the MLP; the 2h-to-h projection; logits.
    weights = 3 * h * 6 * 16 + 2 * h * 2 * 16 + 3 * h * 80 + 2 * h * h + h * 131
    added = {"linear": 2 * 2 * tokens * weights, "attention_core": 2 * PAIR * pairs}
    assert {part: report["breakdown"][f"{part}/mtp"] for part in added} == added
    added["total"] = sum(added.values())
    assert report["forward"] == {part: n + added.get(part, 0) for part, n in plain.items()}


def test_an_mtp_layer_has_the_models_experts_and_its_widest_mask(gdn):
    config = text_model("gpt_oss", DENSE | EXPERTS, sliding_window=2, num_hidden_layers=3)
    breakdown, h = count(gdn, config, [10], [], "--mtp", 1)["breakdown"], 48
    weights = 2 * h * (6 + 2) * 16 + h * 5 + 2 * 3 * h * 80 + 2 * h * h + h * 131
    assert breakdown["linear/mtp"] == 2 * 10 * weights
    assert breakdown["attention_core/mtp"] == PAIR * 55


@pytest.mark.parametrize("config", [LLAMA, GEMMA3, LLAMA4_VISION], ids=lambda c: c["model_type"])
def test_bidirectional_opens_every_mask(gdn, config):
    report = count(gdn, config, [20, 7], [], "--bidirectional")
    assert report["forward"]["attention_core"] == 4 * PAIR * (20**2 + 7**2)


def test_the_megatron_convention_halves_the_square_and_counts_8_for_the_delta_rule(gdn):
    exact = count(gdn, QWEN35, [21, 7])["forward"]
    for name in "megatron", "maxtext":
        forward = count(gdn, QWEN35, [21, 7], [], "--convention", name)["forward"]
        assert forward["attention_core"] == PAIR * (21**2 + 7**2) // 2
        assert forward["gdn_core"] == exact["gdn_core"] // 6 * 8
        assert forward["linear"] == exact["linear"]


def test_an_attention_without_its_output_gate(gdn):
    config = copy.deepcopy(QWEN35)
    config["text_config"]["attn_output_gate"] = False
    gated, ungated = count(gdn, QWEN35, [10]), count(gdn, config, [10])
    assert gated["forward"]["total"] - ungated["forward"]["total"] == 2 * 10 * 48 * 6 * 16


@pytest.mark.parametrize(
    ("config", "given", "counted"),
    [
        (QWEN35, (27, 29), (24, 32)),
        # Ties go to the even multiple, as in Qwen's image processor.
        (QWEN35, (20, 28), (16, 32)),
        (QWEN35, (1, 8), (8, 8)),
        (GEMMA3, (500, 9), (24, 24)),
        (LLAMA4_VISION, (17, 16), (32, 16)),
    ],
)
def test_an_image_is_fitted_with_a_note(gdn, config, given, counted):
    fitted, exact = count(gdn, config, [50], [given]), count(gdn, config, [50], [counted])
    assert fitted["forward"] == exact["forward"]
    (note,) = set(fitted["notes"]) - set(exact["notes"])
    assert "{}x{} is counted as {}x{}".format(*given, *counted) in note


def test_defaults_are_noted(gdn):
    config = text_model("qwen3", without=["head_dim"])
    assert "head_dim = 128" in gdn("flops", write_config(gdn, config), "--seq-lens", 5).stderr


def test_mtp_needs_a_head_that_predicts_tokens(gdn):
    config = write_config(gdn, LLAMA | {"architectures": ["LlamaModel"]})
    refuses(gdn, config, "--seq-lens", 5, "--mtp", 1, naming="no head for that")


# IR


@pytest.mark.parametrize(
    "config", [QWEN35, QWEN3_VL, GEMMA3, LLAMA4_VISION], ids=lambda c: c["model_type"]
)
@pytest.mark.parametrize("options", [[], ["--mtp", 1, "--freeze", "vision", "--bidirectional"]])
def test_the_emitted_ir_counts_as_its_config_does(gdn, config, options):
    row = [70, 13], [(32, 48), (16, 16)]
    want = count(gdn, config, *row, *options)
    ir = gdn("flops", "config.json", *options, "--emit-ir").stdout
    (gdn.folder / "model.mlir").write_text(ir)
    got = gdn.json("flops", "model.mlir", *row_options(*row))
    assert got | {"notes": []} == want | {"notes": []}
    subprocess.run([BUILD / "bin/gdn-opt", "-o", "/dev/null"], input=ir, text=True, check=True)


def test_options_apply_to_ir_too(gdn):
    options = ["--freeze", "vision", "--freeze", "merger", "--bidirectional"]
    want = count(gdn, GEMMA3, [30], [(24, 24)], *options)
    ir = gdn("flops", "config.json", "--emit-ir").stdout
    got = gdn("flops", "-", *row_options([30], [(24, 24)]), *options, "--json", input=ir)
    assert json.loads(got.stdout)["training"] == want["training"]
    assert want["training"]["vision_linear"] == want["forward"]["vision_linear"]


def test_a_program_that_runs_can_be_counted(gdn):
    forward = gdn.json("flops", EXAMPLES / "qwen35_mixer.mlir", "--seq-lens", "300,212")["forward"]
    assert forward["conv1d"] == 512 * 2 * 4 * 6144
    assert forward["gdn_core"] == 512 * 6 * 16 * 128 * 128
    assert forward["total"] == forward["conv1d"] + forward["gdn_core"]


def test_bad_ir_is_refused(gdn):
    (gdn.folder / "bad.mlir").write_text("func.func @f() {\n  gdn.nothing\n}")
    refuses(gdn, "bad.mlir", "--seq-lens", 5, naming=["bad.mlir:2", "gdn.nothing"])
    mixer = EXAMPLES / "qwen35_mixer.mlir"
    refuses(gdn, mixer, "--seq-lens", 5, "--mtp", 1, naming="only to a config")
    refuses(gdn, mixer, "--seq-lens", 5, "--images", "32x32", naming="image")


# Files of rows

ROWS = [[40, 7], [1280], [9, 0, 3]]


def count_file(gdn, text, *options, config=QWEN35):
    (gdn.folder / "rows.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return gdn.json("flops", write_config(gdn, config), "--seq-lens-file", "rows.txt", *options)


def test_a_file_is_the_sum_of_its_rows(gdn):
    images = [[(16, 24), (8, 8)], [(8, 8)], [(8, 8)]]
    singles = [count(gdn, QWEN35, *row) for row in zip(ROWS, images, strict=True)]
    text = "40,7,16x24\n1280\n9,0,3\n"
    report = count_file(gdn, text, "--images", "8x8")
    for part, n in report["forward"].items():
        assert n == sum(single["forward"][part] for single in singles)
    assert report["training_total"] == sum(single["training_total"] for single in singles)
    counted = [report[key] for key in ("rows", "documents", "tokens", "images", "image_tokens")]
    assert counted == [3, 6, 1339, 4, 9]
    step = count_file(gdn, text, "--images", "8x8", "--batch", 12)
    assert step["training_total"] == 4 * report["training_total"]


def name_columns(columns):
    return ["--seq-lens-column", columns] if columns else []


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("lengths\n40,7\n1280\n9,0,3", ""),
        ("\n  40 ,  7 \n\n\t1280\n 9 0 3\n \n", ""),
        ("\ufeff40,7\r\n1280\r\n9,0,3\r\n", ""),
        ('"40","7"\n"1280"\n"9","0","3"\n', ""),
        ("40,7\r1280\r9,0,3\r", ""),
        ("seq lens\r\n40,7\r\n1280\r\n9,0,3\r\n".encode("utf-16"), ""),
        ("Epoch 1\n\nLength;;\n40;7;\n1280;;\n;;\n9;0;3\n", ""),
        ("# packed\n[40, 7]\n[1280]\n\t# last\n[9, 0, 3]\n", ""),
        ("4.000000e+01 7.000000e+00\n1.280000e+03\n9.000000 0.000000 3.000000\n", ""),
        ("40.0\t7.0\n1280.0\n9.0\t0.0\t3.0\n", ""),
        (',seq_lens\n0,"[40, 7]"\n1,1280\n2,"9,0,3"\n', ""),
        ("sample_id\tnum_tokens\n11\t[40, 7]\n12\t1280\n13\t[9, 0, 3]\n", ""),
        ("[[40, 7],\n [1280],\n [9, 0, 3]]\n", ""),
        ("Doc1;Doc2;Doc3\n40;7;\n1280;;\n9;0;3\n", "doc1,doc2,doc3"),
        (",0\n0,40 7\n1,1280\n2,9 0 3\n", "0"),
        ('name,score,total_tokens\na.txt,0.5,40 7\n"b, c",3,1280\nd,,9 0 3\n', "total_tokens"),
        ('length,images,boxes\n40 7,2,"[[1], [2]]"\n1280,0,\n9 0 3,1,\n', "length"),
    ],
)
def test_a_file_reads_as_people_save_it(gdn, text, columns):
    report = count_file(gdn, text, *name_columns(columns))
    assert [report[key] for key in ("rows", "documents", "images")] == [3, 6, 0]
    lengths = [length for row in ROWS for length in row]
    assert report["tokens"] == sum(lengths)
    assert report["forward"]["attention_core"] == PAIR * sum(s * (s + 1) // 2 for s in lengths)


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("Epoch 1\nid,length,images\n7,40,16x16\n", [1, 40, 1]),
        ('length,images\n900,"8x104,104x8"\n', [1, 900, 2]),
        # Brackets, a space after the comma, or another line show that these are several.
        ("length\n[1,280]\n1, 280\n", [4, 562, 0]),
        ("1,280\n1500,548\n", [4, 2329, 0]),
        ("300 212\n40 7\n", [4, 559, 0]),
        ("900,104x104\n", [1, 900, 1]),
        # Its label is like the others, so the last row is no total.
        ("name,length\ndoc8,5\ndoc9,5\ndoc10,10\n", [3, 20, 0]),
        (",".join(["1000"] * 60_000), [60_000, 60_000_000, 0]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_documents_tokens_and_images_of_a_file(gdn, text, counts):
    report = count_file(gdn, text)
    assert [report[key] for key in ("documents", "tokens", "images")] == counts


def test_equal_rows_all_count(gdn):
    one, other = count(gdn, QWEN35, [40, 7], [(8, 8)]), count(gdn, QWEN35, [40, 7])
    report = count_file(gdn, "40,7,8x8\n40,7\n" * 2 + "40,7,8x8\n")
    assert report["forward"]["total"] == 3 * one["forward"]["total"] + 2 * other["forward"]["total"]
    assert [report[key] for key in ("rows", "tokens", "images", "image_tokens")] == [5, 235, 3, 3]


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ("length\n\n-5\n", "rows.txt: line 3: the length -5 is negative"),
        ("\u22125\n6\n", "'\u22125' is neither a row nor a header"),
        ("5\r\n12a\r\n", "line 2: '12a' is not a whole number"),
        ("5\nnan\n", "line 2: 'nan'"),
        ("length\nn/a\n5\n", "line 2: 'n/a'"),
        ("5\n#DIV/0!\n", "line 2: '#DIV/0!'"),
        ("id,length\n1,5\nTotal,5\n", "line 3: this total"),
        ("id,length\n1,5\nSum,5\n", "line 3: this total"),
        ("id,length\n1,5\n2,7\nMittel,6\n", "line 4: 'Mittel' follows numbered rows"),
        ("id,length\n1,5\n2,7\n,12\n", "line 4: '' has the sum of all other lengths"),
        ("length,name\n5,a\n3 4,b\n12\n", "line 4: '' has the sum"),
        ("name,length\nAll 2,12\ndoc1,5\ndoc2,7\n", "line 2: 'All 2' has the sum"),
        ("# id,length\n1,5\n", "'# id,length' could be a comment or a header"),
        ("# doc tokens\n1.0e+00 5.0e+00\n", "could be a comment or a header"),
        ("4.000\n", "line 1: '4.000'"),
        ("1.5\n", "line 1: '1.5'"),
        ("4,096\n", "'096' is not a whole number"),
        ('40,7\n"1,280"\n', "line 2: '1,280' could be one length or several"),
        ("length\n40,7\n1,280\n", "line 3: '1,280' could be one length or several"),
        ("512\n1,280\n", "line 2: '1,280' could be one length or several"),
        ("1,280, 2,560\n", "'1,280, 2,560' could be one"),
        ("40,7\n1 280\n", "'1 280' could be one"),
        ("id;length\n1;1,280\n", "'1,280' could be one"),
        ("id,length\n1,1,280\n", "line 2: '1,1,280' has more cells than the header"),
        ('name,length\n"a\nb",5\n', "line 2: a quote is not closed"),
        ("length,images\n40,2\n", "line 2: '2' gives no images as HxW"),
        ("5,0x8\n", "'0x8' is not an image"),
        (json.dumps(ROWS), "line 1: a list must be one whole row, on one line"),
        (json.dumps(ROWS, indent=2), "line 1: a list must be one whole row"),
        ("[40 7\n 9 3]\n", "line 1: a list must be one whole row"),
        ("5 [40, 7]\n", "line 1: a list must be one whole row"),
        ("8x8\n", "line 1: it holds no length"),
        ("length\n\n", "no row"),
        ("50,8x8\n3,16x16\n", "row 2"),
    ],
)
def test_a_bad_file_is_refused(gdn, text, naming):
    (gdn.folder / "rows.txt").write_bytes(text.encode())
    refuses(gdn, write_config(gdn, QWEN35), "--seq-lens-file", "rows.txt", naming=naming)


@pytest.mark.parametrize(
    "text",
    [
        "length,count\n40,2\n",
        "doc,length\n1,40\n",
        "doc1;doc2\n40;7\n",
        "length,total_tokens\n40,40\n",
        "length,tokens\n160,40\n",
        "length,,images\n40,7,8x8\n",
        "images\n2\n",
        "cu_seqlens\n0\n40\n",
        "id  length\n1  40\n",
        "nan\n6\n",
        "tensor([5, 7])\n6\n",
        # As pandas writes a series or a table without names, or without a header.
        ",0\n0,40\n1,7\n",
        "0,1\n40,7\n",
        "0,40\n1,7\n",
    ],
)
def test_a_header_that_leaves_a_doubt_is_refused(gdn, text):
    (gdn.folder / "rows.txt").write_text(text)
    naming = [f"'{text.splitlines()[0]}' is neither a row nor a header", "--seq-lens-column"]
    refuses(gdn, write_config(gdn, QWEN35), "--seq-lens-file", "rows.txt", naming=naming)


@pytest.mark.parametrize("text", ["40\n", "length\n40\n", "size,size\n40,7\n"])
def test_a_named_column_must_be_there_once(gdn, text):
    (gdn.folder / "rows.txt").write_text(text)
    options = ["--seq-lens-file", "rows.txt", *name_columns("size")]
    refuses(gdn, write_config(gdn, QWEN35), *options, naming="each of these columns once: size")


# Configs

CLEAN = json.dumps(QWEN35, indent=2)
PYTHONIC = {"limit": [0.0, float("inf"), -float("inf")], "x": float("nan"), "NaN": '\\"Infinity'}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        json.dumps(QWEN35 | PYTHONIC).encode(),
        json.dumps(QWEN35 | {"_name_or_path": "modèle"}, ensure_ascii=False).encode("cp1252"),
        CLEAN.replace(": 48", ": 48.0").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "infinity", "code-page", "floats"],
)
def test_a_config_reads_as_people_save_it(gdn, text):
    want = count(gdn, QWEN35, [30], [(16, 16)])
    for name, operand in ("config.json", "."), ("saved", "saved"):
        (gdn.folder / name).write_bytes(text)
        assert gdn.json("flops", operand, *row_options([30], [(16, 16)])) == want


MISSING = object()


@pytest.mark.parametrize(
    ("path", "value", "naming"),
    [
        ("model_type", MISSING, "is missing"),
        ("model_type", "bert", "gemma3, gemma3_text, glm5_next"),
        ("model_type", 3, "must be a string, got 3"),
        ("architectures", ["Qwen3_5RewardModel"], "whose head is not known"),
        ("text_config", MISSING, "is missing"),
        ("text_config", [], "must be an object, got a list"),
        ("text_config.hidden_size", MISSING, "is missing"),
        ("text_config.hidden_size", "48", 'must be a whole number from 1 to 16777216, got "48"'),
        ("text_config.hidden_size", None, "got null"),
        ("text_config.hidden_size", 47.5, "got 47.5"),
        ("text_config.num_attention_heads", 0, "got 0"),
        ("text_config.num_attention_heads", 5, "multiple of 'text_config.num_key_value_heads'"),
        ("text_config.num_key_value_heads", float("nan"), "got Infinity or NaN"),
        ("text_config.num_hidden_layers", 10**30, "from 1 to 4096"),
        ("text_config.full_attention_interval", 0, "got 0"),
        ("text_config.linear_num_value_heads", 3, "must be a multiple"),
        ("text_config.layer_types", ["full_attention"], "has 1 entries"),
        ("text_config.layer_types", "full_attention", "must be a list"),
        ("text_config.layer_types", ["sliding_attention"] * 4, '[0]\' is "sliding_attention"'),
        ("text_config.layer_types", [1] * 4, "[0]' must be a string"),
        ("text_config.attn_output_gate", "yes", "must be true or false"),
        ("text_config.per_layer_config", {"1": {"head_dim": 8}}, "cannot be counted"),
        ("vision_config.depth", MISSING, "is missing"),
        ("vision_config.patch_size", -4, "got -4"),
    ],
)
def test_a_bad_field_is_named_with_its_path(gdn, path, value, naming):
    config = copy.deepcopy(QWEN35)
    section, _, key = path.rpartition(".")
    fields = config[section] if section else config
    if value is MISSING:
        del fields[key]
    else:
        fields[key] = value
    arguments = [write_config(gdn, config), "--seq-lens", 5]
    refuses(gdn, *arguments, naming=[f"config.json: '{path}", naming])


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        (CLEAN[:-20], "not valid JSON"),
        ("", "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ("[" * 100_000, "nest"),
        (json.dumps(text_model("mixtral", DENSE | EXPERTS, num_experts_per_tok=6)), "1 to 5"),
        (json.dumps(text_model("llama4_text", LLAMA4, no_rope_layers=[1])), "no_rope_layers"),
        (json.dumps(text_model("llama", head_dim=2**24)), "the ops cannot hold"),
        (json.dumps(text_model("gemma3")), "has the 'model_type' \"gemma3_text\""),
    ],
    ids=["cut", "empty", "list", "deep", "experts", "short-list", "huge", "flat"],
)
def test_a_bad_config_is_refused(gdn, text, naming):
    (gdn.folder / "config.json").write_text(text)
    refuses(gdn, "config.json", "--seq-lens", 5, naming=["config.json", naming])


@pytest.mark.parametrize(
    ("config", "naming"),
    [
        (LLAMA, "no vision tower"),
        (vision_model("gemma3", DENSE, SIGLIP), "'mm_tokens_per_image'"),
        (vision_model("llama4", LLAMA4, LLAMA4_TOWER | {"hidden_size": 12}), "pixel shuffle"),
        (vision_model("llama4", LLAMA4, LLAMA4_TOWER | {"vision_output_dim": 8}), "not all equal"),
        (vision_model("llama4", LLAMA4, LLAMA4_TOWER | {"pixel_shuffle_ratio": 0}), "1/n"),
    ],
)
def test_images_need_a_tower_that_could_run(gdn, config, naming):
    refuses(gdn, write_config(gdn, config), *row_options([500], [(16, 16)]), naming=naming)


@pytest.mark.parametrize(
    ("options", "naming"),
    [
        ("", "no lengths"),
        ("--seq-lens=5,-3", "the length -3 is negative"),
        ("--seq-lens -3", "the length -3 is negative"),
        ("--seq-lens ,", "no length"),
        ("--seq-lens 5,8x8", "expected N,N,..."),
        ("--seq-lens 5 --seq-lens-file rows.txt", "cannot be combined"),
        ("--seq-lens 5 --seq-lens-column n", "needs --seq-lens-file"),
        ("--seq-lens-file rows.txt", "cannot read rows.txt"),
        ("--seq-lens 5 --images 64", "expected HxW"),
        ("--seq-lens 5 --images 8x-8", "'8x-8' is not an image"),
        ("--seq-lens 40,23 --images 64x64", ["64", "63"]),
        ("--seq-lens 5 --gpu H1000", ["'H1000'", "A100", "H100 PCIe", "H20", "RTX 4090"]),
        ("--seq-lens 5 --freeze tower", ["'tower'", "language,", "vision,", "merger,"]),
        ("--seq-lens 5 --convention palm", "exact, megatron, maxtext"),
        ("--seq-lens 5 --step-time 0", "--step-time takes a positive number"),
        ("--seq-lens 5 --step-time nan", "--step-time takes a positive number"),
        ("--seq-lens 5 --batch 0", "--batch takes whole numbers"),
        ("--seq-lens 5 --mtp 5000", "from 0 to 4096"),
        ("--seq-lens 5 other.json", "one model at a time"),
    ],
)
def test_wrong_usage_is_refused(gdn, options, naming):
    refuses(gdn, write_config(gdn, QWEN35), *options.split(), naming=naming)


def test_a_folder_needs_a_config(gdn):
    refuses(gdn, ".", "--seq-lens", 5, naming="cannot read ./config.json")
