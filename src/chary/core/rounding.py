"""Numbers as people read them, in reports and on the terminal."""


def rounded(value: float) -> str:
    """Four significant digits, but 123,457 and not 1.235e+05."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
