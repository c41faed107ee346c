"""A compiled graph refuses bad values. Before torch 2.9, that takes an operator of our own."""

import pytest
import torch
from sweeps import sweep

from gdnjit._checks import require


@sweep(compiler=["inductor"])
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
@pytest.mark.parametrize("trains", [False, True])
def test_a_graph_keeps_a_check_whose_result_nothing_uses(compiler, trains):
    def square(flags, x):
        require(flags.all(), "flags", "must all be set")
        return x @ x

    torch._dynamo.reset()
    compiled = torch.compile(square, backend=compiler, fullgraph=True)
    x = torch.ones(2, 2, requires_grad=trains)
    assert torch.equal(compiled(torch.tensor([True, True]), x), 2 * x)
    with pytest.raises(RuntimeError, match="'flags' must all be set"):
        compiled(torch.tensor([True, False]), x)
