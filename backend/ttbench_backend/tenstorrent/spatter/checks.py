"""Handing what a launch left to the verifier. Each check raises `WrongAnswer`."""

import numpy as np

from ttbench_backend.tenstorrent.spatter.case import Case
from ttbench_backend.tenstorrent.spatter.launch import Launch, Report
from ttbench_backend.verify import Share, Verifier, Words, WrongAnswer

_TIMED, _UNWRAPPED = "after the timed run", "with no wrapping"


def check_report(case: Case, report: Report) -> None:
    wanted = case.workload.count * case.workload.length
    if (report.moved - wanted) % 2**32:
        raise WrongAnswer(f"the kernel moved {report.moved} elements; expected {wanted}")


def check_output(case: Case, launch: Launch) -> None:
    if case.variant.writes:
        case.verifier.check_sparse(_destination(case.verifier, launch), ordered=False)
        return
    shares = _check_tiles(case.verifier, launch, 0, _TIMED)
    if not case.overwrites:
        case.verifier.check_shares(shares)


def check_overwritten_moves(case: Case) -> None:
    """Where later moves hid earlier ones, run again with a place for every move."""
    if not case.overwrites:
        return
    iterations, shares = range(case.workload.count), []
    for first in iterations[:: case.chunk_rows]:
        shares += _check_chunk(case, iterations[first : first + case.chunk_rows])
    case.verifier.check_shares(shares)


def _check_chunk(case: Case, iterations: range) -> list[Share]:
    launch = case.launch_unwrapped(iterations)
    launch.run()
    if not case.variant.writes:
        return _check_tiles(case.verifier, launch, iterations.start, _UNWRAPPED)
    share = Share(iterations, range(case.workload.length))
    _check_moves(case.verifier, _destination(case.verifier, launch), share, _UNWRAPPED)
    return [share]


def _destination(verifier: Verifier, launch: Launch) -> Words:
    """The sparse destination's elements, once the rest of their slots is seen to be untouched."""
    slots = launch.read_destination()
    values = np.ascontiguousarray(slots[:, 0])
    if slots.shape[1] > 1:
        slots[:, 0] = verifier.poison
        verifier.check_untouched(slots.reshape(-1), "the words of the slots")
    return values


def _check_tiles(verifier: Verifier, launch: Launch, first: int, run: str) -> list[Share]:
    """The launch's iteration 0 is the case's iteration `first`."""
    shares = []
    for tile, page in launch.read_tiles():
        rows = tile.iterations
        shares.append(Share(range(first + rows.start, first + rows.stop), tile.elements))
        _check_moves(verifier, page, shares[-1], run)
    return shares


def _check_moves(verifier: Verifier, output: Words, share: Share, run: str) -> None:
    """The output is the share's moves in order, and then padding."""
    moves = len(share.iterations) * len(share.elements)
    verifier.check_unwrapped(output[:moves], share, run)
    verifier.check_untouched(output[moves:], "the output's padding")
