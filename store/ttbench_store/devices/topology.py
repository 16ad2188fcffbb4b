"""The clusters that the service knows: what workers report, or an operator's files.

All real chips are one cluster. Each mock file and each simulator is another, as their chips' ids
are made up, or copied from real ones. Mocks that are cabled together form a further one.
"""

import logging
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Literal

from sqlalchemy import delete, select

from ttbench.errors import NotFound, TTBenchError
from ttbench.models.topology import Topology
from ttbench.topology import descriptor, hosts
from ttbench.topology.descriptor import Descriptor
from ttbench.topology.merge import Report, merge
from ttbench_store.database import Session, serialise
from ttbench_store.tables.devices import ClusterRow, DeviceRow
from ttbench_store.users import audit

CARDS = "cards"

_FIDELITIES = ("measured", "mock", "simulated")  # in the order of preference
_MOCK_CHIPS = re.compile(r":[\d,]+$")

log = logging.getLogger(__name__)

_load = lru_cache(maxsize=256)(descriptor.load)


@dataclass(frozen=True)
class _Source:
    """What is known of one cluster."""

    reports: list[Report]
    fidelity: Literal["measured", "mock", "simulated"]
    from_operator: bool = False

    def merged(self) -> tuple[Topology, Descriptor]:
        if self.from_operator:
            topology, whole = hosts.join(self.reports)
        else:
            merged = merge(self.reports)
            topology, whole = merged.topology(), merged.descriptor
            for chip, reports in zip(topology.chips, merged.seen_by, strict=True):
                chip.devices = sorted(report.device for report in reports)
        topology.source = "operator" if self.from_operator else "workers"
        topology.fidelity = self.fidelity
        return topology, whole


def read(
    session: Session, cluster: str | None = None, host: str | None = None
) -> tuple[Topology, Descriptor | None]:
    """That cluster, or by default the cards, else the largest mock, else a simulator.

    With `host`, only that host's part of it.
    """
    sources = _reported(session)
    if files := _files(session):
        sources[CARDS] = _Source(files, "measured", from_operator=True)
    clusters = {name: source.merged() for name, source in sorted(sources.items())}
    names = sorted(clusters, key=lambda name: _rank(clusters[name][0]))
    if cluster is None and host is None and not names:
        return Topology(source="workers"), None
    chosen = next(iter(names), CARDS) if cluster is None else cluster
    if chosen not in clusters:
        known = ", ".join(names) or "none"
        raise NotFound(f"there is no such cluster; known: {known}", field="cluster")
    topology, whole = clusters[chosen]
    if host is not None:
        source = sources[chosen]
        topology, whole = replace(source, reports=_of_host(source.reports, host)).merged()
    topology.cluster, topology.other_clusters = chosen, [name for name in names if name != chosen]
    return topology, whole


def set_operator_file(
    session: Session,
    actor: str,
    given: Descriptor,
    host: str | None = None,
    label: str | None = None,
) -> None:
    """`hosts.with_file` says which of the stored files it replaces."""
    descriptor.load(descriptor.dump(given))  # as written out it may be larger than the limit
    serialise(session, "topology")
    files = hosts.with_file(_files(session), given, host, label)
    _keep(session, files)
    whose = {"host": files[0].host} if files[0].host else {}
    audit.record(session, actor, "topology.set", CARDS, chips=len(given.arch), **whose)


def unset_operator_file(session: Session, actor: str, host: str | None = None) -> None:
    """That host's file, or all of them."""
    serialise(session, "topology")
    if not (files := _files(session)):
        raise NotFound("no operator's file is set")
    gone = files if host is None else _of_host(files, host)
    session.execute(delete(ClusterRow).where(ClusterRow.name.in_([file.device for file in gone])))
    audit.record(session, actor, "topology.unset", CARDS, **({"host": host} if host else {}))


def _of_host(reports: list[Report], host: str) -> list[Report]:
    if found := [report for report in reports if hosts.name_of(report) == host]:
        return found
    known = ", ".join(sorted(set(map(hosts.name_of, reports))))
    raise NotFound(f"there is no such host; known: {known}", field="host")


# An operator's file for all the cards is the row `cards`. One host's file is the row
# `cards/SERIAL/HOST`, where a newer file has a higher serial.


def _files(session: Session) -> list[Report]:
    """The newest first. Each has its row's name as its device."""
    rows = session.execute(select(ClusterRow.name, ClusterRow.descriptor))
    files = [Report(name, _serial_and_host(name)[1], _load(text)) for name, text in rows]
    return sorted(files, key=lambda file: _serial_and_host(file.device), reverse=True)


def _keep(session: Session, files: list[Report]) -> None:
    """Store the first, which is new, and delete the rows that the others do not have."""
    new, *others = files
    serial = 1 + max((_serial_and_host(file.device)[0] for file in others), default=0)
    session.execute(delete(ClusterRow).where(ClusterRow.name.not_in([f.device for f in others])))
    name = f"{CARDS}/{serial}/{new.host}" if new.host else CARDS
    session.add(ClusterRow(name=name, descriptor=descriptor.dump(new.descriptor)))


def _serial_and_host(name: str) -> tuple[int, str]:
    if name == CARDS:
        return 0, ""
    _, serial, host = name.split("/", 2)
    return int(serial), host


def _reported(session: Session) -> dict[str, _Source]:
    """The reports of each cluster, from the devices seen last first."""
    sources: dict[str, _Source] = {}
    for row in session.scalars(select(DeviceRow).order_by(DeviceRow.alive_until.desc())):
        if _has_descriptor(row):
            fidelity = row.description["fidelity"]
            name = (
                CARDS if fidelity == "measured" else f"{row.host}/{_MOCK_CHIPS.sub('', row.spec)}"
            )
            report = Report(row.name, row.host, _load(row.description["cluster"]))
            sources.setdefault(name, _Source([], fidelity)).reports.append(report)
    mocks = {
        name: each.reports for name, each in sorted(sources.items()) if each.fidelity == "mock"
    }
    return sources | _linked_mocks(mocks)


def _linked_mocks(mocks: dict[str, list[Report]]) -> dict[str, _Source]:
    """A further cluster for each set of mocks whose files name each other's chips."""
    ids = {
        name: {n for each in reports for n in each.unique_ids} for name, reports in mocks.items()
    }
    linked, left = {}, list(mocks)
    while left:
        group = [left.pop(0)]
        for member in group:
            for name in list(left):
                cabled = any(a.is_cabled_to(b) for a, b in product(mocks[member], mocks[name]))
                if cabled and all(ids[name].isdisjoint(ids[other]) for other in group):
                    group.append(name)
                    left.remove(name)
        if len(group) > 1:
            # Each mock stands for a host, even if one machine runs several of them.
            apart = len({mocks[name][0].host for name in group}) == len(group)
            reports = [
                report if apart else replace(report, host=name)
                for name in group
                for report in mocks[name]
            ]
            linked[f"linked:{group[0]}"] = _Source(reports, "mock")
    return linked


def _has_descriptor(row: DeviceRow) -> bool:
    if not row.description.get("cluster"):
        return False
    try:
        _load(row.description["cluster"])
    except TTBenchError as error:
        log.warning("the topology leaves out %s: %s", row.name, error)
        return False
    return True


def _rank(topology: Topology) -> tuple[int, int]:
    return _FIDELITIES.index(topology.fidelity), -len(topology.chips)
