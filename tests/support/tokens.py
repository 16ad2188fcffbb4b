"""Letting time pass for tokens."""

from sqlalchemy import update

from ttbench_store.tables.users import TokenRow


def expire(database, user):
    """End each of the user's tokens that has an end."""
    theirs = (TokenRow.user == user) & TokenRow.expires_at.is_not(None)
    with database.write() as session:
        session.execute(update(TokenRow).where(theirs).values(expires_at=TokenRow.created_at))
