"""Where the tests that are marked `gpu` run: on a GPU, or in a rehearsal on the emulator."""

import contextlib
from dataclasses import dataclass

import pytest
import torch


@dataclass(frozen=True)
class Gpu:
    #: The emulator's, or None for a real GPU.
    target: str | None
    schedule: str

    @property
    def device(self):
        """That of the tensors."""
        return "cpu" if self.target else "cuda"

    def use(self):
        """Makes this thread's calls on tensors of `device` run there."""
        from gdnjit import testing  # The tools' tests do not need the package.

        if self.target:
            return testing.emulate(self.target, self.schedule)
        return testing.use_schedule(self.schedule)

    def needs_hardware(self, reason):
        if self.target:
            pytest.skip(f"the emulator cannot rehearse this: {reason}")


def add_options(parser):
    parser.addoption(
        "--device", default="cuda", help="for the gpu tests: cuda, or emu:TARGET to rehearse them"
    )
    parser.addoption("--schedule", default="mma", help="for the gpu tests: mma or wgmma")


def mark(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "gpu" in item.fixturenames or parameters.get("backend") == "cuda":
            item.add_marker(pytest.mark.gpu)


def find(config):
    kind, _, target = config.getoption("device").partition(":")
    if (kind, bool(target)) not in (("cuda", False), ("emu", True)):
        raise pytest.UsageError("--device must be cuda or emu:TARGET")
    if kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return Gpu(target or None, config.getoption("schedule"))


@contextlib.contextmanager
def as_default(gpu):
    """New tensors are on the GPU, and the delta rule's have heads that its schedule takes."""
    from programs import delta_rule_inputs

    with gpu.use(), contextlib.ExitStack() as stack:
        # A rehearsal too, since this puts a mode around each of torch's functions.
        stack.enter_context(torch.device(gpu.device))
        if gpu.schedule == "wgmma":
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setitem(delta_rule_inputs.__kwdefaults__, "sizes", (64, 64))
        yield
