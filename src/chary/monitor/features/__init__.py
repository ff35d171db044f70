"""From fields and predictions to the numbers that a detector takes."""
