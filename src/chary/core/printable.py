"""Users' text without the characters that steer a terminal or break a page."""

# The C0 and C1 controls, those that reverse the direction of writing, and two that XML forbids.
_CODES = [*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_CONTROLS = {code: "\ufffd" for code in [*_CODES, 0xFFFE, 0xFFFF] if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    return text.translate(_CONTROLS).encode(errors="replace").decode()
