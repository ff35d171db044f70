"""One round of secure aggregation, as two parties that take and return bytes."""
