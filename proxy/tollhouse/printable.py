"""Others' text in a terminal."""


def printable(text: object) -> str:
    """Control and invisible characters are shown as escapes."""
    if (shown := str(text)).isprintable():
        return shown
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in shown)
