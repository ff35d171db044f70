"""The one circuit, its plan, and the three back ends that run it."""
