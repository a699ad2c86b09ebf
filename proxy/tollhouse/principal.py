"""Who is calling."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Principal:
    subject: str
    groups: tuple[str, ...] = ()
    claims: Mapping[str, Any] = field(default_factory=dict, compare=False)
    in_every_approver_group: bool = False


# The two principals of a Tollhouse without `auth`.
LOCAL_AGENT = Principal("local-agent")
LOCAL_ADMIN = Principal("local-admin", in_every_approver_group=True)
