import re

import pytest

import mmx
from support import ROOT, manual_files, python, write, write_classes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    generated = python(ROOT / "tools" / "command_reference.py").stdout
    assert generated == (ROOT / "docs" / "commands.md").read_text(), "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_guides_configs_train_and_compare(tmp_path):
    for name, text in manual_files("guide.md").items():
        write(tmp_path / name, text)
    data = write_classes(tmp_path / "flowers", dict.fromkeys(("roses", "tulips", "across"), 4))
    small = {"data": data, "epochs": 1, "imgsz": 64, "weights": "none"}
    small["cfg_options"] = {"model.backbone.model_name": "test_resnet"}
    runs = [
        mmx.train(config, **small).run for config in ("classify.py", tmp_path / "merged.py", tmp_path / "closer.py")
    ]
    compared = mmx.compare(*runs)
    assert compared.classes == ["across", "cups"] and compared.differences["preprocess.resize"] == [
        "1.1",
        "1.1",
        "1.35",
    ]
