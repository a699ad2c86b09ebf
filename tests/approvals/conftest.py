from tests.approvals.command_line import empty_machine  # noqa: F401
from tests.store.fixtures import *  # noqa: F403
