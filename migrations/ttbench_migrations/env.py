"""Alembic runs this file, with the connection that `alembic_config` was given."""

from alembic import context

from ttbench_migrations import VERSION_TABLE
from ttbench_store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
