from dataclasses import asdict

import click

import mmx
from mmx_cli import options
from mmx_cli.printing import print_json, print_table


@click.command()
@click.argument("model")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@options.device
@options.as_json
def predict(model: str, images: tuple[str, ...], device: str | None, as_json: bool) -> None:
    """Name the class of each image file.

    MODEL is a run folder or a checkpoint.
    """
    results = mmx.load(model, device=device).predict(images)
    if as_json:
        print_json({"results": [asdict(result) for result in results]})
    else:
        print_table(["image", "label", "score"], [[r.source, r.label, f"{r.score:.1%}"] for r in results], right=[2])
