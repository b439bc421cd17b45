import click

import mmx
from mmx_cli import options
from mmx_cli.printing import print_json, print_table


@click.command()
@click.argument("model")
@click.argument("images", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--config", metavar="CONFIG", help="Build the network from this config, as custom_imports need.")
@options.device
@options.as_json
def predict(model: str, images: tuple[str, ...], config: str | None, device: str | None, as_json: bool) -> None:
    """Name the class of each image.

    MODEL is a run folder or a checkpoint. A SOURCE is an image file or a folder of them.
    """
    results = mmx.load(model, config=config, device=device).predict(images)
    if as_json:
        print_json({"results": [result.to_json() for result in results]})
    else:
        print_table(["image", "label", "score"], [[r.source, r.label, f"{r.score:.1%}"] for r in results], right=[2])
