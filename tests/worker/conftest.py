from tests.support.hosts import host
from tests.support.supervisors import card, supervisors

__all__ = ["card", "host", "supervisors"]
