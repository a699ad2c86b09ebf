"""Others' text in a terminal."""


def printable(text: object) -> str:
    """Control and invisible characters are shown as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
