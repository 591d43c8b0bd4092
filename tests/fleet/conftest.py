import pytest

from tests.support.origin import Origin
from tests.support.publishing import Project
from tests.support.workspaces import Attempts


@pytest.fixture
def origin(root):
    origin = Origin(root)
    origin.commit("main", {"a.txt": "a", "b.txt": "b", ".gitignore": "build/\n"})
    return origin


@pytest.fixture
def attempts(root, origin):
    return Attempts(root, origin)


@pytest.fixture
def project(unstarted, github):
    yield Project(unstarted, github)
    assert "Traceback" not in unstarted.log
