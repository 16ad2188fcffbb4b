"""The clusters that the service knows: what workers report, or an operator's file.

All real chips are one cluster. Each mock file and each simulator is another, as their chips' ids
are made up, or copied from real ones.
"""

import logging
import re
from collections import defaultdict
from functools import lru_cache

from sqlalchemy import delete, select

from ttbench.errors import NotFound, TTBenchError
from ttbench.models.topology import Topology
from ttbench.topology import descriptor
from ttbench.topology.descriptor import Descriptor
from ttbench.topology.merge import Report, merge
from ttbench_store.database import Session, insert
from ttbench_store.tables.devices import ClusterRow, DeviceRow
from ttbench_store.users import audit

CARDS = "cards"

_FIDELITIES = ("measured", "mock", "simulated")  # in the order of preference
_MOCK_CHIPS = re.compile(r":[\d,]+$")

log = logging.getLogger(__name__)

_load = lru_cache(maxsize=256)(descriptor.load)


def read(session: Session, cluster: str | None = None) -> tuple[Topology, Descriptor | None]:
    """That cluster, or by default the cards, else the largest mock, else a simulator."""
    clusters = {name: _merged(rows) for name, rows in sorted(_devices(session).items())}
    if row := session.get(ClusterRow, CARDS):
        given = _load(row.descriptor)
        update = {"source": "operator", "fidelity": "measured"}
        clusters[CARDS] = descriptor.topology_of(given).model_copy(update=update), given
    names = sorted(clusters, key=lambda name: _rank(clusters[name][0]))
    if cluster is None and not names:
        return Topology(source="workers"), None
    chosen = names[0] if cluster is None else cluster
    if chosen not in clusters:
        known = ", ".join(names) or "none"
        raise NotFound(f"there is no such cluster; known: {known}", field="cluster")
    topology, whole = clusters[chosen]
    topology.cluster, topology.other_clusters = chosen, [name for name in names if name != chosen]
    return topology, whole


def set_operator_file(session: Session, actor: str, given: Descriptor) -> None:
    text = descriptor.dump(given)
    descriptor.load(text)  # as written out it may be larger, and must still be within the limit
    statement = insert(session, ClusterRow).values(name=CARDS, descriptor=text)
    session.execute(
        statement.on_conflict_do_update(index_elements=["name"], set_={"descriptor": text})
    )
    audit.record(session, actor, "topology.set", CARDS, chips=len(given.arch))


def unset_operator_file(session: Session, actor: str) -> None:
    statement = delete(ClusterRow).where(ClusterRow.name == CARDS).returning(ClusterRow.name)
    if session.scalar(statement) is None:
        raise NotFound("no operator's file is set")
    audit.record(session, actor, "topology.unset", CARDS)


def _devices(session: Session) -> dict[str, list[DeviceRow]]:
    """The devices of each cluster, those seen last first."""
    grouped = defaultdict(list)
    for row in session.scalars(select(DeviceRow).order_by(DeviceRow.alive_until.desc())):
        if _has_descriptor(row):
            real = row.description["fidelity"] == "measured"
            grouped[CARDS if real else f"{row.host}/{_MOCK_CHIPS.sub('', row.spec)}"].append(row)
    return grouped


def _has_descriptor(row: DeviceRow) -> bool:
    if not row.description.get("cluster"):
        return False
    try:
        _load(row.description["cluster"])
    except TTBenchError as error:
        log.warning("the topology leaves out %s: %s", row.name, error)
        return False
    return True


def _merged(rows: list[DeviceRow]) -> tuple[Topology, Descriptor]:
    merged = merge([Report(row.name, row.host, _load(row.description["cluster"])) for row in rows])
    topology = descriptor.topology_of(merged.descriptor)
    topology.source, topology.fidelity = "workers", rows[0].description["fidelity"]
    for chip, reports in zip(topology.chips, merged.seen_by, strict=True):
        chip.host, chip.devices = reports[0].host, sorted(report.device for report in reports)
    return topology, merged.descriptor


def _rank(topology: Topology) -> tuple[int, int]:
    return _FIDELITIES.index(topology.fidelity), -len(topology.chips)
