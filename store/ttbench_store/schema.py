"""The base of every table, and the column types that both databases treat alike."""

from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Double, Integer, MetaData, Text, text
from sqlalchemy.orm import DeclarativeBase
from sqlalchemy.types import TypeDecorator

from ttbench.models.common import to_utc


class UtcTime(TypeDecorator[datetime]):
    """An instant, always read back in UTC. SQLite holds it as fixed-width text."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and to_utc(value)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and to_utc(value)


def partial(condition: str) -> dict[str, Any]:
    """The arguments that keep an index to the rows that meet a condition."""
    return {"postgresql_where": text(condition), "sqlite_where": text(condition)}


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        # SQLite's INTEGER has 64 bits, and only that spelling makes a key count by itself.
        int: BigInteger().with_variant(Integer, "sqlite"),
        float: Double,
        str: Text,
        datetime: UtcTime,
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON(none_as_null=True),
    }
