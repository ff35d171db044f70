"""The refusal of a model that cannot run encrypted, with the command that distils it."""

import shlex

from chary.core.errors import InputError

_MOST_LISTED = 6


class NeedsDistilling(InputError):
    """The model cannot run encrypted. `obstacles` says what stands in the way.

    Args:
        source: The model's file.
        obstacles: A line for each kind of operator, or for the limit that it exceeds.
        data: The file of rows, for the command in the message.
        options: That command's further words.
    """

    def __init__(
        self,
        source: str,
        obstacles: list[str],
        data: str = "DATA",
        options: tuple[str, ...] = ("--sigma", "SIGMA"),
    ) -> None:
        self.source, self.obstacles = source, obstacles
        teacher = "MODEL.onnx" if source == "The model" else source
        command = shlex.join([data, "--teacher", teacher, *options, "--out", "student.onnx"])
        lines = obstacles[:_MOST_LISTED] + ["and others"] * (len(obstacles) > _MOST_LISTED)
        listed = "".join(f"  {line}\n" for line in lines)
        super().__init__(
            f"{source} cannot run encrypted:\n{listed}"
            "Distil it into a small network that can. The certificate is then that student's:\n"
            f"  chary certify train {command}"
        )
