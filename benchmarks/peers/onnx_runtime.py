"""ONNX Runtime's `LinearAttention`. It works in f32 on keys that are normalised."""

from typing import Any

import torch
from workloads import HEAD_SIZE, RULE_INPUTS, Tensors

DOMAIN = "com.microsoft"


def make_session(onnx: Any, runtime: Any, heads: tuple[int, int], has_state: bool) -> Any:
    names = ["q", "k", "v", "state" if has_state else "", "g", "beta"]
    results = ["output", "final_state"]
    node = onnx.helper.make_node(
        "LinearAttention",
        names,
        results,
        domain=DOMAIN,
        update_rule="gated_delta",
        q_num_heads=heads[0],
        kv_num_heads=heads[1],
    )
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in side if n]
        for side in (names, results)
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "rule", inputs, outputs),
        opset_imports=[onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid(DOMAIN, 1)],
        ir_version=10,
    )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class LinearAttention:
    """One run for a batch, or one for each document of a ragged row. A state changes in place."""

    def __init__(self, onnx: Any, runtime: Any, inputs: Tensors, lengths: list[int]) -> None:
        heads = inputs["q"].shape[2], inputs["v"].shape[2]
        self.session = make_session(onnx, runtime, heads, "state" in inputs)
        self.output = torch.empty(inputs["v"].shape)
        tokens = {name: inputs[name].float() for name in RULE_INPUTS} | {"output": self.output}
        tokens = {name: tensor.flatten(2).flatten(0, 1) for name, tensor in tokens.items()}
        if len(set(lengths)) == 1:
            batches = [{n: t.unflatten(0, (len(lengths), -1)) for n, t in tokens.items()}]
        else:
            documents = zip(*(t[None].split(lengths, 1) for t in tokens.values()), strict=True)
            batches = [dict(zip(tokens, document, strict=True)) for document in documents]
        for batch in batches:
            batch["final_state"] = torch.empty(len(batch["q"]), heads[1], HEAD_SIZE, HEAD_SIZE)
            if "state" in inputs:
                batch["state"] = batch["final_state"].copy_(inputs["state"].mT)
        # A binding holds addresses only.
        self.batches, self.bindings = batches, [self._bind(batch) for batch in batches]

    def _bind(self, tensors: Tensors) -> Any:
        binding = self.session.io_binding()
        for name, tensor in tensors.items():
            bind = binding.bind_output if name in ("output", "final_state") else binding.bind_input
            bind(name, "cpu", 0, tensor.numpy().dtype, tensor.shape, tensor.data_ptr())
        return binding

    def compute(self) -> Any:
        for binding in self.bindings:
            self.session.run_with_iobinding(binding)
        return self.output
