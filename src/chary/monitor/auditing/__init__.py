"""Play honest clients and thieves against every monitor, on the owner's own model."""
