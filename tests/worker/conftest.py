from tests.support.hosts import host
from tests.support.stations import card, stations

__all__ = ["card", "host", "stations"]
