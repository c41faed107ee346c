import contextlib
import os
from pathlib import Path

import gpus
import pytest
import sweeps
import torch

pytest.register_assert_rewrite("harness", "judge")

from harness import Gdn  # noqa: E402

# The tests run side by side, and their tensors are small.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--record-surface", action="store_true", help="rewrite surface/records/")
    parser.addoption("--program-cache", type=Path, help="a folder that outlives this run")
    parser.addoption("--sweeps", action="store_true", help="also run what sweeps.py leaves out")
    gpus.add_options(parser)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, or --device emu:TARGET")
    config.addinivalue_line("markers", "sweep(**values): these cases need --sweeps")
    config.addinivalue_line("markers", "emulator_sweep(**values): the same, on the emulator only")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    gpus.mark(items)
    if not config.getoption("sweeps"):
        sweeps.deselect(config, items)


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory, pytestconfig):
    """One program cache for all tests, so that each program is compiled once."""
    if kept := pytestconfig.getoption("program_cache"):
        return kept
    folder = tmp_path_factory.getbasetemp()
    # Not xdist's variable, which a pytest that a test starts would inherit.
    return (folder.parent if hasattr(pytestconfig, "workerinput") else folder) / "gdn-cache"


@pytest.fixture(scope="session", autouse=True)
def package_environment(session_cache):
    """gdnjit reads it at its first call."""
    os.environ["GDN_CACHE_DIR"] = str(session_cache)
    os.environ.pop("GDN_DUMP_DIR", None)


@pytest.fixture
def gdn(tmp_path, session_cache, pytestconfig):
    """The `gdn` command, working in an empty folder."""
    return Gdn(tmp_path, session_cache, assembles=pytestconfig.getoption("sweeps"))


@pytest.fixture(params=["cpu", "emu:sm_80"])
def device(request):
    """Both back ends."""
    return request.param


@pytest.fixture
def gpu(request):
    """What --device and --schedule name. The test applies it, with `gpu.use()`."""
    return gpus.find(request.config)


@pytest.fixture(params=["cpu", "emu", "cuda"])
def backend(request):
    """Makes gdnjit's calls run there. "cuda" follows `gpu`, and is "emu" in a rehearsal."""
    from gdnjit.testing import emulate  # The tools' tests do not need the package.

    if request.param == "cuda":
        gpu = request.getfixturevalue("gpu")
        with gpus.as_default(gpu):
            yield "emu" if gpu.target else "cuda"
    else:
        with emulate("sm_80") if request.param == "emu" else contextlib.nullcontext():
            yield request.param
