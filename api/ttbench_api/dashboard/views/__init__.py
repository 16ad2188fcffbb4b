"""What each page shows: from its parameters to the values of its template."""
