"""From rows to the results that they hold."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Select, select

from ttbench.models.results import Result
from ttbench_store.database import Session
from ttbench_store.results.packing import SENSORS
from ttbench_store.results.sql import chunks, dictionaries
from ttbench_store.tables.results import DocumentRow


def read_results(session: Session, query: Select[Any]) -> list[Result]:
    """The query selects whole rows of the table."""
    rows = dictionaries(session, query)
    documents = read_documents(
        session, (row[key] for row in rows for key in ("setup", "platform", "labels"))
    )
    return [_result(row, documents) for row in rows]


def read_documents(session: Session, digests: Iterable[bytes]) -> dict[bytes, dict[str, Any]]:
    query = select(DocumentRow.digest, DocumentRow.body)
    return {
        digest: body
        for some in chunks(set(digests))
        for digest, body in session.connection().execute(query.where(DocumentRow.digest.in_(some)))
    }


def unpack_samples(samples: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(samples) // 8}d", samples)


def _result(row: dict[str, Any], documents: Mapping[bytes, dict[str, Any]]) -> Result:
    platform = documents[row["platform"]]
    row.update(
        documents[row["setup"]],
        labels=documents[row["labels"]],
        samples_s=unpack_samples(row["samples"]),
        device=platform["device"] | {key: row[key] for key in SENSORS},
        software=platform["software"],
    )
    return Result.model_validate(row)
