"""Errors that a person can act on. Their text is shown as it is, so it never holds a secret."""


class TollhouseError(Exception):
    """Something failed for a reason that the message names."""


class UsageError(TollhouseError):
    """A wrong call or file. A command exits with 2."""


class Unavailable(TollhouseError):
    """Something that a call needs cannot be had now. The call's status is `unavailable`."""


def install_extra(name: str) -> str:
    """The advice for a missing extra. It names no package, since on an index ours could be a stranger's."""
    return f"install the extra '{name}', as Tollhouse's README says under Extras"
