"""Options declared once: a dataclass field holds the default, the check and the help.

Functions take them as keywords through `Options.of`, and commands get their flags from
`cli.common.with_options`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from chary.core.errors import InputError


def option(default: Any, help: str, check: Callable[..., Any] | None = None, **limits: Any) -> Any:
    """A field of `Options`: `labs: int = option(1, "How many labs.", checks.whole, least=1)`."""
    return field(default=default, metadata={"help": help, "check": check, "limits": limits})


@dataclass(frozen=True)
class Options:
    """The base of a frozen dataclass of options. One that exists has passed every check."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value, check = getattr(self, each.name), each.metadata.get("check")
            if check and not (value is None and each.default is None):
                checked = check(value, each.name, **each.metadata["limits"])
                object.__setattr__(self, each.name, checked)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From a caller's keywords, in which None stands for the default."""
        known = [each.name for each in fields(cls)]
        if unknown := sorted(keywords.keys() - known):
            raise InputError(
                f"There is no option {unknown[0]!r}. The options are {', '.join(known)}."
            )
        return cls(**{name: value for name, value in keywords.items() if value is not None})
