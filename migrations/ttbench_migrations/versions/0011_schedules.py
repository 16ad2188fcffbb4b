"""Store schedules and the explanations of changes."""

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    pass
