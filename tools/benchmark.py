"""Measures mmx beside its peers on the same cores, and writes the tables of docs/figures.md.

DATA holds the public sets that the page lists. On two cores, the suites minutes-* and curve take many hours. To give
both sides fewer cores, start it with taskset.

With --set, the suites minutes-* keep the page's other rows, whichever versions measured them. Other suites show only
the chosen sets.
"""

import platform
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
from bench import (
    accuracy,
    advice,
    audit,
    choosing,
    copies,
    curve,
    kills,
    loader,
    merge,
    minutes,
    mstar,
    opening,
    parity,
    prediction,
    pretrained,
    rotated,
    scaling,
    scoring,
    serving,
    tracking,
    training,
    unbalanced,
)
from bench.machine import processor
from bench.setting import Setting
from bench.tables import read_rows, write_section

from mmx.utils.files import cache_dir
from mmx.utils.messages import log

SUITES = {
    **minutes.SUITES,
    "pretrained": pretrained.run,
    "parity": parity.run,
    "photos": accuracy.photos,
    "unbalanced": unbalanced.run,
    "mstar": mstar.protocols,
    "mstar-scenes": mstar.scenes,
    "radar": accuracy.radar,
    "throughput": training.throughput,
    "loader": loader.run,
    "first-step": training.first_step,
    "prediction": prediction.run,
    "same-weights": prediction.same_weights,
    "curve": curve.run,
    "serving": serving.run,
    "merge": merge.run,
    "scoring": scoring.run,
    "scaling": scaling.run,
    "opening": opening.data_sets,
    "plugins": opening.plugins,
    "kills": kills.run,
    "tracking": tracking.accuracy,
    "file-to-tracks": tracking.file_to_tracks,
    "cars": tracking.cars,
    "long-video": tracking.long_video,
    "rotated": rotated.ours,
    "rotated-peer": rotated.peer,
    "rotated-scenes": rotated.scenes,
    "advice": advice.run,
    "audit": audit.recall,
    "audit-time": audit.seconds,
    "choosing": choosing.run,
    "copies": copies.run,
}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(SUITES)), help="A suite to run. Default: all.")
@click.option("--set", "sets", multiple=True, type=click.Choice(minutes.ALL_SETS), help="For a suite of several.")
@click.option("--yolo", type=click.Path(exists=True, resolve_path=True), help="For same-weights: a .pt file of --set.")
@click.option("--work", type=Path, help="For the peers and finished trainings, which are reused. Default: mmx's cache.")
@click.option("--page", type=Path, help="Where the tables go. Default: docs/figures.md, at the full length only.")
@click.option("--rounds", default=3, type=click.IntRange(1), help="Turns for each side of a short measurement.")
@click.option("--length", default=1.0, type=click.FloatRange(0.01), help="Scales trainings and inputs, for a trial.")
def main(
    data: Path, only: tuple[str, ...], work: Path | None, page: Path | None, rounds: int, length: float, **part: Any
) -> None:
    if length != 1 and not page:
        raise click.UsageError("A trial's figures don't belong in the manual. Give it a --page of its own.")
    if any(part.values()) and not only:
        raise click.UsageError("--set and --yolo are for a suite. Name it with --only.")
    log.setLevel("ERROR")
    (work := (work or cache_dir() / "benchmark").absolute()).mkdir(parents=True, exist_ok=True)
    setting, page = Setting(data, work, rounds, length, **part), page or Path(__file__).parents[1] / "docs/figures.md"
    for suite in only or SUITES:
        print(f"{suite}, on {processor()}", flush=True)
        setting.turns, setting.shown = 0, partial(read_rows, page, suite, processor())
        if not (tables := SUITES[suite](setting)):
            print(f"{suite} has none of the chosen sets, so its section stays.")
            continue
        versions = ", ".join(
            [f"Python {platform.python_version()}", f"torch {version('torch')}", *setting.peers.versions()]
        )
        method = f" Median of {rounds}." * (setting.turns > 1)
        write_section(page, suite, tables, f"{processor()}; {versions}.{method}")


if __name__ == "__main__":
    main()
