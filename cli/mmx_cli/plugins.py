import click

from mmx.plugins.manager import Plugin, installed
from mmx_cli import options
from mmx_cli.printing import print_json, print_table


@click.group(invoke_without_command=True)
@options.as_json
@click.pass_context
def plugins(ctx: click.Context, as_json: bool) -> None:
    """List the installed plugins."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_plugins, as_json=as_json)


@plugins.command("list")
@options.as_json
def list_plugins(as_json: bool) -> None:
    """List each plugin with what it adds, or why it didn't load."""
    if as_json:
        print_json({"plugins": [plugin.to_json() for plugin in installed()]})
    else:
        print_table(["plugin", "package", "adds", ""], [row for plugin in installed() for row in _rows(plugin)])


def _rows(plugin: Plugin) -> list[list[str]]:
    names: dict[str, list[str]] = {}
    for item in plugin.declarations:
        names.setdefault(item.kind, []).append(item.name)
    adds = [[kind, ", ".join(items)] for kind, items in names.items()]
    first, *others = adds or [["failed", plugin.error] if plugin.error else ["nothing", ""]]
    return [[plugin.name, f"{plugin.package} {plugin.version}", *first], *(["", "", *row] for row in others)]
