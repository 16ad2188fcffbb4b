import pytest

from tests.release.releases import RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.version)
def release(request):
    return request.param
