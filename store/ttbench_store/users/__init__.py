"""Users: their tokens, logins and shares, and the record of what admins did."""
