import os

import pytest
import torch

pytest.register_assert_rewrite("harness")

from harness import Gdn  # noqa: E402

# The tests run side by side, and their tensors are small.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    """One program cache for all tests, so that each program is compiled once."""
    folder = tmp_path_factory.getbasetemp()
    return (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "gdn-cache"


@pytest.fixture
def gdn(tmp_path, session_cache):
    """The `gdn` command, working in an empty folder."""
    return Gdn(tmp_path, session_cache)


@pytest.fixture(params=["cpu", "emu:sm_80"])
def device(request):
    """Both back ends."""
    return request.param
