"""What an executor plug-in may import. These names keep working across releases; no others need to."""

from tollhouse.errors import Unavailable
from tollhouse.executors.backend import (
    Channel,
    Context,
    Setup,
    Spec,
    boot_arguments,
    boot_message,
    supervised,
)
from tollhouse.executors.backends.landlock import Landlock
from tollhouse.executors.host_files import own_python

__all__ = [
    "Channel",
    "Context",
    "Landlock",
    "Setup",
    "Spec",
    "Unavailable",
    "boot_arguments",
    "boot_message",
    "own_python",
    "supervised",
]
