from typing import TYPE_CHECKING, Any

import click

import mmx
from mmx.messages import title_of
from mmx_cli import options
from mmx_cli.printing import print_closing, print_json, print_result, print_table

if TYPE_CHECKING:
    from mmx.seeds import SeedResults


@click.command(cls=options.TakesCfgOptions)
@click.argument("config")
@click.option("--data", metavar="PATH", help="The data set as it lies, or demo:NAME. Default: the config's.")
@options.data_format
@click.option("--keep-leaks", is_flag=True, help="Also train on copies of validation and test images.")
@click.option("--work-dir", metavar="DIR", help="The run's own folder. Default: a new one in work_dirs/.")
@click.option("--epochs", type=int, metavar="N", help="Fit the whole schedule into N epochs.")
@click.option("--time", metavar="10m", help="Fit the whole command, schedule and all, into this wall time.")
@click.option("--imgsz", type=int, metavar="N", help="The side of the network's input, in pixels.")
@click.option("--batch", type=int, metavar="N", help="The most images in one step.")
@click.option("--weights", metavar="FILE", help="Start from a run or a checkpoint, or from random weights with 'none'.")
@click.option("--freeze", metavar="PART", multiple=True, help="Keep a part of the model, such as backbone, as it is.")
@click.option("--seed", type=int, metavar="N", help="Seeds weights, order and augmentation, not the split.")
@click.option("--seeds", metavar="0,1,2", help="Train once for each seed, into one folder for `mmx compare`.")
@click.option("--reject", is_flag=True, help="Let a classifier answer 'unknown' for what it was not trained on.")
@click.option("--amp", is_flag=True, help="Use mixed precision where the hardware has it.")
@options.device
@options.cfg_options
@options.plugin
@options.as_json
def train(config: str, seeds: str | None, as_json: bool, **arguments: Any) -> None:
    """Train a model from a config.

    CONFIG is a path or a name from `mmx configs`. Prints the best checkpoint's scores on validation data.
    """
    if seeds is None:
        print_result(mmx.train(config, **arguments), as_json)
    else:
        _print_seeds(mmx.train_seeds(config, seeds, **arguments), as_json)


def _print_seeds(found: "SeedResults", as_json: bool) -> None:
    from mmx.results import percent

    if as_json:
        print_json(found.to_json())
        return
    first = next(iter(found.results.values()))
    keys = first.scores.headline[:2]
    rows = [[f"seed {seed}", *(percent(run.metrics[key]) for key in keys)] for seed, run in found.results.items()]
    rows += [
        [name, *(percent(row[key]) for key in keys)]
        for name, row in (("mean", found.metrics), ("spread", found.spread))
    ]
    print_table([f"{first.split} split, {first.images:,} images", *map(title_of, keys)], rows, right=[1, 2])
    click.echo()
    print_closing(first.notes, {"Runs": found.folder})
