"""Finds the installed plugins and collects what they declare. A broken plugin never stops the host."""

import pkgutil
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

import pluggy

from mmx.errors import MmxError, describe, did_you_mean
from mmx.messages import log
from mmx.plugins import hookspecs
from mmx.plugins.declarations import Declaration

D = TypeVar("D", bound=Declaration)


@dataclass
class Plugin:
    name: str
    package: str
    version: str
    declarations: list[Declaration] = field(default_factory=list)
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        adds = [{"kind": item.kind, "name": item.name, "summary": item.summary} for item in self.declarations]
        return {"name": self.name, "version": self.version, "package": self.package, "error": self.error, "adds": adds}


@cache
def installed() -> list[Plugin]:
    """Every plugin of the `mmx` entry-point group: mmx's own first, then the others, each by name."""
    manager = pluggy.PluginManager("mmx")
    manager.add_hookspecs(hookspecs)
    found = [(_describe(point), point) for point in entry_points(group="mmx")]
    found.sort(key=lambda pair: (pair[0].package != "mmx", pair[0].name))
    owners: dict[tuple[str, str], str] = {}
    for plugin, point in found:
        try:
            declarations = _collect(manager, point)
            for item in declarations:
                if owner := owners.get((item.kind, item.name)):
                    raise MmxError(f"the {item.kind} name '{item.name}' is taken by plugin '{owner}'")
        except (Exception, SystemExit) as error:
            plugin.error = describe(error)
            log.warning(f"Skipped plugin '{plugin.name}': {plugin.error}")
        else:
            plugin.declarations = declarations
            owners.update({(item.kind, item.name): plugin.name for item in declarations})
    return [plugin for plugin, _ in found]


def _describe(point: EntryPoint) -> Plugin:
    assert point.dist is not None
    metadata = point.dist.metadata
    return Plugin(point.name, metadata["Name"], metadata["Version"])


def _collect(manager: pluggy.PluginManager, point: EntryPoint) -> list[Declaration]:
    module = point.load()
    manager.register(module, name=point.name)
    others = manager.get_plugins() - {module}
    declarations: list[Declaration] = []
    for hook in manager.get_hookcallers(module) or []:
        if hook.name not in hookspecs.RETURNS:
            raise MmxError(f"there is no hook '{hook.name}'.{did_you_mean(hook.name, hookspecs.RETURNS)}")
        allowed = hookspecs.RETURNS[hook.name]
        for result in manager.subset_hook_caller(hook.name, others)():
            if not isinstance(result, list | tuple) or not all(isinstance(item, allowed) for item in result):
                raise MmxError(f"{hook.name} must return a list of {' or '.join(kind.__name__ for kind in allowed)}")
            declarations += result
    return declarations


def declared(kind: type[D]) -> dict[str, D]:
    """The declarations of one kind, by name, in load order."""
    return {item.name: item for plugin in installed() for item in plugin.declarations if isinstance(item, kind)}


def owner_of(declaration: Declaration) -> Plugin:
    return next(plugin for plugin in installed() if declaration in plugin.declarations)


def resolve(declaration: Declaration) -> Any:
    """Import the object that a declaration names."""
    try:
        return pkgutil.resolve_name(declaration.target)
    except Exception as error:
        owner = owner_of(declaration).name
        raise MmxError(
            f"Plugin '{owner}' can't load its {declaration.kind} '{declaration.name}': {describe(error)}"
        ) from error


def skipped_plugins() -> str:
    """A sentence for an unknown-name error: the name may belong to a plugin that didn't load."""
    return "".join(f" Plugin '{plugin.name}' failed to load: {plugin.error}." for plugin in installed() if plugin.error)


def lookup(kind: type[D], name: str) -> D:
    choices = declared(kind)
    if name not in choices:
        what = getattr(kind, "role", kind.kind)
        raise MmxError(f"There is no {what} '{name}'.{did_you_mean(name, choices)}{skipped_plugins()}")
    return choices[name]
