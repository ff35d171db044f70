"""Planning a release, mixing a table, and the recipe that goes with it."""
