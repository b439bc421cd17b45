from typing import Any

import click

from mmx_cli import options
from mmx_cli.printing import print_json, print_table


@click.group(invoke_without_command=True)
@options.plugin
@options.as_json
@click.pass_context
def configs(ctx: click.Context, as_json: bool) -> None:
    """List the configs that can be used by name."""
    from mmx.config.find import named_configs

    if ctx.invoked_subcommand:
        return
    found = [config for config in named_configs() if not config.name.startswith("_")]
    if as_json:
        rows = [{"name": c.name, "summary": c.summary, "plugin": c.plugin, "path": str(c.path)} for c in found]
        print_json({"configs": rows})
    else:
        print_table(["config", "what it trains"], [[config.name, config.summary] for config in found])


@configs.command(cls=options.TakesCfgOptions)
@click.argument("config")
@options.cfg_options
@options.plugin
@options.as_json
def show(config: str, cfg_options: dict[str, Any], as_json: bool) -> None:
    """Print a config with its bases and defaults filled in."""
    from rich.pretty import pretty_repr

    from mmx.config.loading import load_config
    from mmx.config.stored import to_stored

    settings = load_config(config, cfg_options)[1]
    if as_json:
        print_json(to_stored(settings))
    else:
        click.echo("\n".join(f"{key} = {pretty_repr(value, max_width=100)}" for key, value in settings.items()))
