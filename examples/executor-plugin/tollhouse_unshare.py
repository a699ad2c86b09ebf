"""An executor that puts the Landlock sandbox in namespaces of its own, with `unshare` from util-linux."""

import shutil
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from tollhouse.executors.plugin import (
    Channel,
    Context,
    Landlock,
    Spec,
    Unavailable,
    boot_arguments,
    boot_message,
    own_python,
    supervised,
)

NAMESPACES = ("--map-current-user", "--net", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child")


class Unshare:
    def __init__(self, context: Context) -> None:
        name = str(context.config.options.get("program", "unshare"))
        program = shutil.which(name)
        if program is None:
            raise Unavailable(f"{name} was not found")
        self._program = program
        self._landlock = Landlock(context)

    def open(self, spec: Spec) -> AbstractAsyncContextManager[Channel]:
        # The setup declares what is enforced. It still says `network=False`, so a network grant is refused.
        setup = replace(
            self._landlock.setup(spec),
            description="unshare (namespaces around Landlock)",
            block_signals=False,
            user=None,
            own_user=True,
        )
        argv = [self._program, *NAMESPACES, "--", own_python(), *boot_arguments()]
        return supervised(argv, boot_message(setup, spec, same_python=True))
