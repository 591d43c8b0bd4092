import pytest

from tests.support.publishing import Project


@pytest.fixture
def project(unstarted, github):
    yield Project(unstarted, github)
    assert "Traceback" not in unstarted.log
