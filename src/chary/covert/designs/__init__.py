"""Drawing the rows of a study, and the record of what each one is for."""
