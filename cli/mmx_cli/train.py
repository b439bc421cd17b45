from typing import Any

import click

import mmx
from mmx_cli import options
from mmx_cli.printing import print_result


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
@click.option("--amp", is_flag=True, help="Use mixed precision where the hardware has it.")
@options.device
@options.cfg_options
@options.as_json
def train(config: str, as_json: bool, **arguments: Any) -> None:
    """Train a model from a config.

    CONFIG is a path or a name from `mmx configs`. Prints the best checkpoint's scores on validation data.
    """
    print_result(mmx.train(config, **arguments), as_json)
