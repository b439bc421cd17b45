"""Fills the HTML templates. Whatever goes in stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmx.files import write_text
from mmx.messages import count, title_of
from mmx.results import percent


def write_page(path: Path, template: str, **values: Any) -> None:
    templates = Environment(loader=PackageLoader("mmx.report", ""), autoescape=True, undefined=StrictUndefined)
    templates.filters.update(percent=percent, counted=count, titled=title_of, grouped="{:,}".format)
    write_text(path, templates.get_template(template).render(**values))
