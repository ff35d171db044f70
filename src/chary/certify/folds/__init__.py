"""Comparison as a chain of squarings: the search for a chain, and the proof that it is sound."""
