"""Finding plugins by entry point. None is imported until something names it."""

import dataclasses
import functools
from importlib.metadata import EntryPoint, entry_points

from doit_cross.api import Plugin
from doit_cross.model.errors import Unavailable

ENTRY_POINT_GROUP = "doit_cross.plugins"


@functools.cache
def installed_plugins() -> dict[str, EntryPoint]:
    entries = sorted(entry_points(group=ENTRY_POINT_GROUP), key=_gives_way, reverse=True)
    return {entry.name: entry for entry in entries}


def gives_way(name: str) -> bool:
    """Return whether this is one of our later plugins, whose name a user's feature or plugin may have had first."""
    return bool(name) and name in installed_plugins() and _gives_way(installed_plugins()[name])


def _gives_way(entry: EntryPoint) -> bool:
    return entry.module.startswith("doit_cross_plugins.") and entry.name not in ("jni", "npu", "opencl", "wheel")


@functools.cache
def plugin_class(name: str) -> type[Plugin]:
    entry = installed_plugins()[name]
    remedy = f"fix or uninstall {entry.dist.name if entry.dist else entry.module}"
    try:
        loaded = entry.load()
    except Exception as error:
        raise Unavailable(f"the plugin {name} cannot be loaded: {error!r}", remedy) from None
    if not (isinstance(loaded, type) and issubclass(loaded, Plugin) and dataclasses.is_dataclass(loaded)):
        raise Unavailable(f"the plugin {name} is not a dataclass that extends doit_cross.api.Plugin", remedy)
    plugin: type[Plugin] = loaded
    return plugin
