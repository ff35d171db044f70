"""What a tool's demo speaks and runs commands through."""

import io
import shlex
import textwrap
from contextlib import redirect_stdout

from chary.cli.common import INTERRUPTED, show
from chary.core.errors import CharyError


class Demo:
    """A running demo. The current folder is empty at first, and is the demo's to fill."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self.steps: list[dict[str, str]] = []

    def heading(self, text: str) -> None:
        self._show(f"\n{text}\n{'=' * len(text)}")

    def say(self, text: str) -> None:
        """One paragraph of explanation, or of a result."""
        self.steps.append({"text": text})
        self._show("\n" + textwrap.fill(text, 96))

    def command(self, line: str, *, exit_code: int = 0) -> str:
        """Show `chary LINE`, run it, show what it printed, and return that."""
        from chary.cli.main import invoke

        self._show(f"\n$ chary {line}")
        with redirect_stdout(io.StringIO()) as captured:
            code = invoke(shlex.split(line))
        if code == INTERRUPTED:
            raise KeyboardInterrupt
        output = captured.getvalue()
        self.steps.append({"command": f"chary {line}", "output": output})
        self._show(textwrap.indent(output.rstrip(), "  "))
        if code != exit_code:
            raise CharyError(f"The demo stopped: `chary {line}` ended with exit code {code}.")
        return output

    def _show(self, text: str) -> None:
        if not self._quiet:
            show(text)
