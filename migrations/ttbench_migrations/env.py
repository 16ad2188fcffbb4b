"""Alembic runs this file, with the connection that `alembic_config` was given."""

from alembic import context

from ttbench_store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
