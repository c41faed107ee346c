import pytest

pytest.register_assert_rewrite("harness")

from harness import Gdn  # noqa: E402


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    """One program cache for all tests, so that each program is compiled once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def gdn(tmp_path, session_cache):
    """The `gdn` command, working in an empty folder."""
    return Gdn(tmp_path, session_cache)


@pytest.fixture(params=["cpu", "emu:sm_80"])
def device(request):
    """Both back ends."""
    return request.param
