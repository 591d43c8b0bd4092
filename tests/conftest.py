import os
import shutil
import tempfile
from contextlib import closing
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from minerd.admin.inspection import inspect_store
from minerd.stores.opening import SCHEMAS
from tests.support.daemon import SOURCE, Daemon, isolated_environment
from tests.support.fork_server import ForkServer
from tests.support.forked import ForkedDaemon
from tests.support.github import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=10, help="how often the crash test kills minerd")
    parser.addoption("--walks", type=int, default=6, help="how many walks the model test takes")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def root():
    # pytest's own folders are too deep for a socket that socat or systemd must reach.
    folder = Path(tempfile.mkdtemp(prefix="minerd-"))
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def github():
    with Server() as stand_in:
        yield stand_in


@pytest.fixture(autouse=True)
def isolation(root, monkeypatch):
    """Code that runs in the test's own process sees no token and no real state folder either."""
    for name in os.environ.copy():
        if name.startswith(("MINERD_", "LOOPOVER_", "GITTENSORY_", "GH_", "GITHUB_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    for name, value in isolated_environment(root, "").items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer(SOURCE)) as server:
        yield server


def _end(daemon, request):
    """Every test ends with the doctor's checks of the stores, unless it damages them on purpose."""
    daemon.clean_up()
    if not request.node.get_closest_marker("damages_stores"):
        present = [schema for schema in SCHEMAS if daemon.path(schema.name).exists()]
        findings = (inspect_store(daemon.path(s.name), s, live=False) for s in present)
        assert [finding for finding in chain(*findings) if not finding.ok] == []


@pytest.fixture
def unstarted(root, github, fork_server, request):
    daemon = Daemon(root, github.url, fork_server)
    yield daemon
    _end(daemon, request)


@pytest.fixture
def daemon(unstarted):
    yield unstarted.start()
    assert "Traceback" not in unstarted.log


_TEST_DATA = os.environ.get("MINERD_TEST_DATA")


@pytest.fixture
def test_data():
    if not _TEST_DATA:
        pytest.skip("MINERD_TEST_DATA is not set")
    return Path(_TEST_DATA)


@pytest.fixture
def forked(root, github, request):
    """Not started. It restarts cheaply, its clock stands still, and it soon gives up on a lock."""
    daemon = ForkedDaemon(root, github.url, "stepped_clock", "short_busy_timeout")
    yield daemon
    _end(daemon, request)
    assert "Traceback" not in daemon.log
