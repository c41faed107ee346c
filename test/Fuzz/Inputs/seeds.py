"""seeds.py FOLDER writes small, valid inputs for each fuzz target to FOLDER/TARGET."""

import json
import struct
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
sys.path.append(str(ROOT / "test/python"))

import model_configs  # noqa: E402

MODULE = """.version 8.8
.target sm_90a
.address_size 64
.const .b8 table[4] = {1, 2};
.func (.param .b32 y) twice(.param .b32 x) { ret; }
.entry k(.param .u64 in) .maxntid 128 .minnctapersm 2 {
.reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>; .reg .b64 %d<4>;
.shared .align 16 .b8 smem[64];
BODY
}"""


def cache_entries():
    def pack(value):
        """A str or a list has its length first, and a tuple is a struct."""
        if isinstance(value, int):
            return struct.pack("<q", value)
        items = value.encode() if isinstance(value, str) else b"".join(map(pack, value))
        return items if isinstance(value, tuple) else pack(len(value)) + items

    spec = ("x", 2, [-1, 4], 0, 0)
    plan = ("f", [(spec, [4, 1], 16)], [(spec, [0])], [(0, 1, 2)], [], [], [], [(0, 0)], 0, [])
    yield pack(("cpu", plan, ([], "code", "ptx"), "ir"))


def configs():
    for config in vars(model_configs).values():
        if isinstance(config, dict) and "model_type" in config:
            yield json.dumps(config).encode()
    for family in "gemma3_text", "gpt_oss", "mixtral", "qwen3", "qwen3_moe", "qwen3_next":
        fields = model_configs.DENSE | model_configs.EXPERTS | model_configs.QWEN_EXPERTS
        config = model_configs.text_model(family, fields, limit=[float("inf"), {"a": [[1]]}])
        yield json.dumps(config).encode("utf-16" if family == "qwen3" else "utf-8")


def ir_texts():
    yield b'#a = [1 : i32, "b"] // c\n!t = () -> tensor<4x?xsi8>\n%0 = a.b %1#2 {c = #a} : !t'


def lengths():
    yield b"# a\n40,7\r\n[1280]\n1,280; 5.0e+00 16x24\n"
    yield b"n\tcount\n5\t2\n"
    yield 'Epoch 1\nid,length,images\n"a, b","40 7",8x8\n'.encode("utf-16")


def npy_files():
    for version, field in (1, "<H"), (2, "<I"):
        for descr, fortran, shape, size in ("<i8", True, (2, 3), 48), (">f2", False, (), 2):
            header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode()
            start = b"\x93NUMPY" + bytes([version, 0]) + struct.pack(field, len(header))
            yield start + header + bytes(size)


def ptx_modules():
    for line in (HERE / "instructions.ptx").read_text().splitlines()[1:]:
        yield MODULE.replace("BODY", line).encode()


def safetensors_files():
    header = {
        "__metadata__": {"format": "pt"},
        "x": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [0, 4]},
        "\u00e9": {"dtype": "BOOL", "shape": [], "data_offsets": [4, 5]},
        "none": {"dtype": "I64", "shape": [0], "data_offsets": [5, 5]},
    }
    text = json.dumps(header).encode()
    yield struct.pack("<Q", len(text)) + text + bytes(5)
    # The target adds the length.
    yield text + bytes(5)


for target, seeds in {
    "cache-entry": cache_entries(),
    "config": configs(),
    "ir-text": ir_texts(),
    "lengths": lengths(),
    "npy": npy_files(),
    "ptx": ptx_modules(),
    "safetensors": safetensors_files(),
}.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
