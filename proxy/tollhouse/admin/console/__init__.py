"""The web console. Importing this loads neither pages nor templates: `site` does."""

from tollhouse.admin.console.backing import Backing, Catalogue, Feed, Health, ListedTool, Verification
from tollhouse.admin.console.links import Links, running_consoles
from tollhouse.admin.console.paths import is_console_path

__all__ = [
    "Backing",
    "Catalogue",
    "Feed",
    "Health",
    "Links",
    "ListedTool",
    "Verification",
    "is_console_path",
    "running_consoles",
]
