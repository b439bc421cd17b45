"""Trains a config once for each seed through the command line, and tests each run. Other options go to `mmx train`."""

import json
import statistics

import click
from machine import mmx, processor


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("config")
@click.option("--seeds", default="0,1,2")
@click.argument("train_options", nargs=-1, type=click.UNPROCESSED)
def main(config: str, seeds: str, train_options: tuple[str, ...]) -> None:
    accuracies = []
    for seed in seeds.split(","):
        training = mmx("train", config, *train_options, "--seed", seed, "--json")
        trained = json.loads(training.output)
        testing = mmx("test", trained["run"], "--json")
        tested = json.loads(testing.output)
        accuracies.append(tested["metrics"]["accuracy"])
        print(
            f"seed {seed}: val {trained['metrics']['accuracy']:.2%}, {tested['split']} {accuracies[-1]:.2%} on "
            f"{tested['images']} images; train {training.seconds:.0f} s and {training.megabytes:.0f} MB, "
            f"test {testing.seconds:.0f} s and {testing.megabytes:.0f} MB; {trained['run']}",
            flush=True,
        )
    print(f"Mean {statistics.mean(accuracies):.2%} on {processor()}")


if __name__ == "__main__":
    main()
