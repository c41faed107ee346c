"""ggml's `gated_delta_net`, called through ctypes. It works in f32 on keys that are normalised."""

import ctypes
import importlib.util
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from workloads import HEAD_SIZE, RULE_INPUTS, Tensors

GGML_TYPE_F32 = 0
#: For the graph, and for the scratch that every run takes from the context.
SPARE_BYTES = 256 << 20


class InitParameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def load_library(folder: Path | None) -> Any:
    if folder is None:
        package = importlib.util.find_spec("llama_cpp")
        if package is None or package.origin is None:
            raise OSError("needs the package llama-cpp-python, built on this host, or --ggml")
        folder = Path(package.origin).parent / "lib"
    ctypes.CDLL(str(folder.resolve() / "libggml-base.so"), ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(str(folder.resolve() / "libggml-cpu.so"))
    if not (library.ggml_cpu_has_fma() or library.ggml_cpu_has_neon()):
        raise OSError(f"the build in {folder} has no FMA, and would be no fair peer")
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "ggml_init": (c_void_p, [InitParameters]),
        "ggml_new_tensor_4d": (c_void_p, [c_void_p, c_int, *[c_int64] * 4]),
        "ggml_get_data": (c_void_p, [c_void_p]),
        "ggml_gated_delta_net": (c_void_p, [*[c_void_p] * 7, c_int64]),
        "ggml_new_graph": (c_void_p, [c_void_p]),
        "ggml_build_forward_expand": (None, [c_void_p, c_void_p]),
        "ggml_graph_compute_with_ctx": (c_int, [c_void_p, c_void_p, c_int]),
        "ggml_free": (None, [c_void_p]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class DeltaNetGraph:
    """One node for a batch, or one for each document of a ragged row."""

    context = None

    def __init__(self, folder: Path | None, inputs: Tensors, lengths: list[int]) -> None:
        self.library = load_library(folder)
        keys, values = inputs["q"].shape[2], inputs["v"].shape[2]
        # ggml gives value head h the q/k head h % H, where we give it h / (HV / H).
        self.order = torch.arange(values).view(keys, -1).T.flatten()
        self.shape = inputs["v"].shape
        q, k, v, g, beta = (inputs[name].float().flatten(0, 1) for name in RULE_INPUTS)
        tokens = [q, k, v[:, self.order], g[:, self.order, None], beta[:, self.order, None]]
        states = inputs.get("state", torch.zeros(len(lengths), values, HEAD_SIZE, HEAD_SIZE))
        states = states[:, self.order]

        size = 2 * sum(tensor.nbytes for tensor in (*tokens, states)) + SPARE_BYTES
        self.context = self.library.ggml_init(InitParameters(size, None, False))
        self.graph = self.library.ggml_new_graph(self.context)
        if len(set(lengths)) == 1:
            batches = [[*(t.unflatten(0, (len(lengths), -1)) for t in tokens), states]]
        else:
            documents = zip(*(t.split(lengths) for t in tokens), states, strict=True)
            batches = [[tensor[None] for tensor in document] for document in documents]
        self.outputs = []
        for batch in batches:
            node = self.library.ggml_gated_delta_net(self.context, *map(self._copy, batch), 1)
            self.library.ggml_build_forward_expand(self.graph, node)
            self.outputs.append((node, batch[2].numel()))

    def __del__(self) -> None:
        if self.context:
            self.library.ggml_free(self.context)

    def _view(self, node: int, count: int) -> Any:
        floats = (ctypes.c_float * count).from_address(self.library.ggml_get_data(node))
        return torch.frombuffer(floats, dtype=torch.float32)

    def _copy(self, tensor: torch.Tensor) -> Any:
        node = self.library.ggml_new_tensor_4d(self.context, GGML_TYPE_F32, *reversed(tensor.shape))
        self._view(node, tensor.numel()).copy_(tensor.flatten())
        return node

    def compute(self) -> None:
        threads = torch.get_num_threads()
        if status := self.library.ggml_graph_compute_with_ctx(self.context, self.graph, threads):
            raise RuntimeError(f"ggml failed with status {status}")

    def read_output(self) -> Any:
        output = torch.cat([self._view(*output) for output in self.outputs]).view(self.shape)
        return output[:, :, self.order.argsort()]
