"""The deployment files, really run. That takes long, so only `make test-deploy` does it."""

import os

import pytest

from tests.deploy.real.images import Images

_WANTED = os.environ.get("TTBENCH_TEST_DEPLOY")  # read now, as some fixtures clear the environment


@pytest.fixture(scope="session", autouse=True)
def _only_on_request():
    if not _WANTED:
        pytest.skip("run `make test-deploy`")
    assert os.geteuid() == 0, "`make test-deploy` needs root"


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    with Images(tmp_path_factory.mktemp("images")) as images:
        yield images
