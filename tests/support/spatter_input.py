"""Short ways to Spatter's input for tests."""

import pytest

from ttbench.errors import InvalidInput
from ttbench.spatter import kind
from ttbench.spatter.flags import parse_flags
from ttbench.spatter.invocation import read_invocation


def resolve_one(case, **options):
    (resolved,) = kind.resolve([case], options).cases
    return resolved


def refusal(*cases, **options):
    with pytest.raises(InvalidInput) as caught:
        kind.resolve(list(cases), options)
    return caught.value


def invoke(*words, **environment):
    return read_invocation(parse_flags([str(word) for word in words]), {}, environment)
