import pytest

from tests.diagnosis.fake import FakeCluster


@pytest.fixture
def cluster():
    return FakeCluster()
