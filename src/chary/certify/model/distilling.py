"""The refusal of a model that cannot run encrypted."""

from chary.core.errors import InputError

_MOST_LISTED = 6


class NeedsDistilling(InputError):
    """The model cannot run encrypted. `obstacles` says what stands in the way.

    Args:
        source: The model's file.
        obstacles: A line for each kind of operator, or for the limit that it exceeds.
    """

    def __init__(self, source: str, obstacles: list[str]) -> None:
        self.obstacles = obstacles
        lines = obstacles[:_MOST_LISTED] + ["and others"] * (len(obstacles) > _MOST_LISTED)
        listed = "".join(f"  {line}\n" for line in lines)
        super().__init__(
            f"{source} cannot run encrypted:\n{listed}"
            "Distil it: train a small network with it as the teacher. The certificate is then "
            "that student's."
        )
