"""Who takes part: identities, the roster, and who works with whom."""
