"""Results as Markdown, and their place in the manual."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmx.utils.files import write_text


class Table:
    def __init__(self, *headings: str) -> None:
        self.rows, self.note = [headings], ""

    def add(self, *cells: str) -> None:
        self.rows.append(cells)
        print(" | ".join(cells), flush=True)

    def __str__(self) -> str:
        lines = [f"| {' | '.join(row)} |" for row in self.rows]
        return "\n".join([lines[0], "|" + "---|" * len(self.rows[0]), *lines[1:], "", self.note]).strip()


def bold(ratio: float) -> str:
    """For how many times as fast mmx is."""
    return f"**{ratio:.2f}**"


def percentages(shares: Iterable[float], digits: int = 0) -> str:
    return ", ".join(f"{share:.{digits}%}" for share in shares)


def _marks(suite: str) -> tuple[str, str]:
    return f"<!-- {suite} -->", f"<!-- /{suite} -->"


def read_rows(page: Path, suite: str, processor: str) -> dict[str, list[str]]:
    """A suite's rows by their labels. One that was measured on another `processor` names its own."""
    start, end = _marks(suite)
    section = page.exists() and re.search(f"{start}(.*?){end}", page.read_text("utf-8"), re.DOTALL)
    lines = section[1].strip().splitlines() if section else []
    rows, footer = {}, next((line for line in lines if "; Python " in line), "")
    for line in [line for line in lines if line.startswith("| ")][1:]:
        first, *cells = line[2:-2].split(" | ")
        label, _, named = first.partition(", on ")
        own = named or footer.partition(";")[0]
        rows[label] = [label if own == processor else f"{label}, on {own}", *cells]
    return rows


def write_section(page: Path, suite: str, tables: Sequence[Table], footer: str) -> None:
    """Between the suite's two marks, which a page that lacks them gets at its end."""
    start, end = _marks(suite)
    text = page.read_text("utf-8") if page.exists() else ""
    text += "" if start in text else f"\n{start}{end}\n"
    section = "\n\n".join([start, *map(str, tables), footer, end])
    write_text(page, re.sub(f"{start}.*?{end}", lambda _: section, text, flags=re.DOTALL))
