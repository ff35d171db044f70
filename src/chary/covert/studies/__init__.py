"""The objects that users call: a study, and the finding that comes of it."""
