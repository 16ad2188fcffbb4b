"""A database as an earlier schema would have held it."""

from alembic import command
from sqlalchemy import MetaData, insert, select

from ttbench_migrations import alembic_config
from ttbench_store.tables import metadata


def copy_as_of(revision, today, earlier):
    """Give the empty database `earlier` that revision's schema, and what fits in it of `today`."""
    with today.read() as new, earlier.write() as old:
        command.upgrade(alembic_config(old.connection()), revision)
        (schema := MetaData()).reflect(old.connection())
        for table in metadata.sorted_tables:
            if table.name in schema.tables:
                columns = [table.c[name] for name in schema.tables[table.name].c.keys()]  # noqa: SIM118
                for row in new.execute(select(*columns)).mappings():
                    old.execute(insert(schema.tables[table.name]), dict(row))
