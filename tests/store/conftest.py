import pytest

from tests.support.queue import Queue


@pytest.fixture
def queue(database):
    """A queue with the users ann and bob."""
    queue = Queue(database)
    queue.ann, queue.bob = queue.add_user("ann"), queue.add_user("bob")
    return queue
