"""Names come from a model's file, so they are shown as text and never obeyed."""

_UNDECODED = range(0xDC80, 0xDD00)
"""How Python holds a byte that is no UTF-8."""


def printable(text: str) -> str:
    """One line that can't steer a terminal: controls, escapes and bidi overrides are spelled out."""
    return text if text.isprintable() else "".join(map(_spelled, text))


def _spelled(character: str) -> str:
    if character.isprintable():
        return character
    if ord(character) in _UNDECODED:
        return f"\\x{ord(character) & 0xFF:02x}"
    return ascii(character)[1:-1]
