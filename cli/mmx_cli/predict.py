from typing import Any

import click

import mmx
from mmx_cli import options
from mmx_cli.printing import print_json, print_table


@click.command(cls=options.TakesCfgOptions)
@click.argument("model")
@click.argument("images", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--config", metavar="CONFIG", help="Build the network from this config, as custom_imports need.")
@click.option(
    "--conf", type=float, metavar="X", help="The least score of a box. Default: validation's best for its class."
)
@options.device
@options.cfg_options
@options.as_json
def predict(model: str, images: tuple[str, ...], conf: float | None, as_json: bool, **arguments: Any) -> None:
    """Name the class of each image, or find its boxes.

    MODEL is a run folder or a checkpoint. A SOURCE is an image file or a folder of them.
    """
    loaded = mmx.load(model, **arguments)
    results = [result.to_json() for result in loaded.predict(images, conf)]
    if as_json:
        print_json({"results": results})
    elif loaded.task == "classification":
        rows = [[result["source"], result["label"], f"{result['score']:.1%}"] for result in results]
        print_table(["image", "label", "score"], rows, right=[2])
    else:
        rows = [[result["source"], *cells] for result in results for cells in _box_cells(result["detections"])]
        print_table(["image", "label", "score", "x1", "y1", "x2", "y2"], rows, right=range(2, 7))


def _box_cells(detections: list[dict[str, Any]]) -> list[list[Any]]:
    rows = [[found["label"], f"{found['score']:.1%}", *map(round, found["box"])] for found in detections]
    return rows or [["(nothing)", *[""] * 5]]
