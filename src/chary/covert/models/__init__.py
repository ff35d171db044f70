"""The model that users keep, and the rows and effects that follow from it."""
