"""Third-party plugins, as installed packages in a fresh process."""

import json
import re

import pytest

from support import ROOT, TINY_CONFIG, python, write

HOOK = "from mmx.plugins import *\n@hookimpl\ndef {}():\n    return {}\n"


@pytest.fixture
def mmx_with(tmp_path):
    def run(plugins, *arguments):
        for name, source in plugins.items():
            write(tmp_path / f"{name}.py", source)
            write(tmp_path / f"{name}-1.2.dist-info" / "METADATA", f"Name: {name}\nVersion: 1.2\n")
            write(tmp_path / f"{name}-1.2.dist-info" / "entry_points.txt", f"[mmx]\n{name} = {name}\n")
        return python("-m", "mmx_cli", *arguments, PYTHONPATH=str(tmp_path))

    return run


def test_broken_plugins_are_reported_and_skipped(mmx_with):
    plugins = {
        "crashes": "import absent_module",
        "mistyped": HOOK.format("mmx_component", "[]"),
        "clashes": HOOK.format("mmx_components", "[Component('AConvNet', 'a:b', '')]"),
        "strings": HOOK.format("mmx_commands", "['hello']"),
    }
    listed = json.loads(mmx_with(plugins, "plugins", "list", "--json").stdout)["plugins"]
    errors = {plugin["name"]: plugin["error"] for plugin in listed}
    assert errors["aconvnet"] is None
    assert "absent_module" in errors["crashes"]
    assert "Did you mean 'mmx_components'" in errors["mistyped"]
    assert "taken by plugin 'aconvnet'" in errors["clashes"]
    assert "list of Command" in errors["strings"]


def test_a_plugin_adds_a_command(mmx_with, tmp_path):
    write(tmp_path / "greeting.py", "import click\nhello = click.command('hello')(lambda: print('Hi'))")
    plugins = {"greeter": HOOK.format("mmx_commands", "[Command('hello', 'greeting:hello', 'Greets')]")}
    assert "Greets" in mmx_with(plugins, "--help").stdout
    assert mmx_with(plugins, "hello").stdout == "Hi\n"


def test_the_manuals_plugin_trains_and_a_shadowed_name_is_refused(mmx_with, stripes, tmp_path):
    blocks = dict(re.findall(r"```python\n# (\S+\.py)\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL))
    write(tmp_path / "dropout_rows.py", blocks["dropout_rows.py"])
    shadowed = HOOK.format("mmx_components", "[Component('CenterCrop', 'dropout_rows:DropRows', '', 'TRANSFORMS')]")
    config = write(
        tmp_path / "mine.py", TINY_CONFIG + "train_dataloader['dataset']['pipeline'] += [dict(type='DropRows')]"
    )
    plugins = {"mmx_rows": blocks["mmx_rows.py"], "shadowed": shadowed}
    result = mmx_with(plugins, "train", config, "--data", stripes, "--work-dir", "run")
    assert result.returncode == 0, result.stderr
    assert "Plugin 'shadowed' can't add 'CenterCrop': mmcv already has that name" in result.stderr
    with open("run/manifest.json") as manifest:
        assert json.load(manifest)["plugins"]["mmx_rows"]["version"] == "1.2"
