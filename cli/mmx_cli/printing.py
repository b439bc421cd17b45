"""Results on stdout."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from mmx.results import Result


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> None:
    """Plain aligned columns, never wrapped or cut. The columns in `right` are aligned to the right."""
    from rich.cells import cell_len

    table = [[_printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for number, row in enumerate(table):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [gaps[i] + cell if i in right else cell + gaps[i] for i, cell in enumerate(row)]
        click.secho("  ".join(cells).rstrip(), bold=number == 0)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def print_result(result: "Result", as_json: bool) -> None:
    from mmx.files import shown
    from mmx.messages import count
    from mmx.results import percent

    if as_json:
        print_json(result.to_json())
        return
    scores = f"accuracy {percent(result.metrics['accuracy'])}, macro F1 {percent(result.metrics['macro_f1'])}"
    images = count(result.images, "simulated image" if result.simulated else "image")
    click.secho(f"{result.split} split, {images}: {scores}\n", bold=True)
    print_table(
        ["class", "images", "precision", "recall", "F1"],
        [[row.name, row.images, *map(percent, (row.precision, row.recall, row.f1))] for row in result.scores.per_class],
        right=range(1, 5),
    )
    click.echo()
    for note in result.notes:
        click.echo(f"Note: {note}")
    for title, path in (("Checkpoint", result.checkpoint), ("Report", result.report), ("Drawn images", result.drawn)):
        if path:
            click.echo(f"{title}: {shown(path)}")
