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
    scores = []
    for seed in seeds.split(","):
        training = mmx("train", config, *train_options, "--seed", seed, "--json")
        trained = json.loads(training.output)
        testing = mmx("test", trained["run"], "--json", *(("--metric", "coco") if "metric" in trained else ()))
        tested = json.loads(testing.output)
        keys = [key for key in ("accuracy", "map", "map50") if key in tested["metrics"]]
        scores.append(tested["metrics"][keys[0]])
        figures = ", ".join(f"{key} {tested['metrics'][key]:.2%}" for key in keys)
        print(
            f"seed {seed}: {figures} on {tested['images']} {tested['split']} images; train {training.seconds:.0f} s "
            f"and {training.megabytes:.0f} MB, test {testing.seconds:.0f} s and {testing.megabytes:.0f} MB; "
            f"{trained['run']}",
            flush=True,
        )
    print(f"Mean {statistics.mean(scores):.2%} on {processor()}")


if __name__ == "__main__":
    main()
