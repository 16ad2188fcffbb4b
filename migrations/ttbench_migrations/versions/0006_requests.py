"""Let each job keep the request that made it. Earlier jobs have none."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("request", sa.LargeBinary(), nullable=True))
