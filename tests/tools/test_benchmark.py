"""How the benchmark reaches its figures. Nothing here is timed."""

import json
from types import SimpleNamespace

import pytest

from support import real_data, write


@pytest.mark.parametrize(
    ("needed", "tried", "ratio"),
    [(1, [25, 50, 100], 16), (40, [25, 50, 100], 8), (100, [50, 100], 4), (190, [100, 141, 200], 2)],
)
def test_the_ratio_is_that_of_the_shortest_run_that_reached_the_goal(tool, needed, tried, ratio):
    setting = tool("bench.setting")
    attempts = setting.search_time(lambda seconds: setting.Attempt(seconds, seconds / needed, ""), 1, 100, 400)
    assert [round(each.seconds) for each in attempts] == tried
    assert setting.speed_up(attempts, 1, 400) == pytest.approx(ratio)
    assert setting.speed_up(attempts, 1000, 400) is None
    assert setting.search_time(lambda seconds: setting.Attempt(seconds, seconds / 18, ""), 1, 10, 55)[-1].score > 1


def test_a_suite_replaces_only_its_own_tables(tool, tmp_path):
    tables, page = tool("bench.tables"), write(tmp_path / "page.md", "Before\n<!-- a -->old<!-- /a -->\nAfter\n")
    table = tables.Table("Side", "Ratio")
    table.add(r"C:\1", tables.bold(1.49))
    for suite in "aba":
        tables.write_section(page, suite, [table], "Machine")
    body = "\n\n| Side | Ratio |\n|---|---|\n| C:\\1 | **1.49** |\n\nMachine\n\n"
    assert page.read_text() == f"Before\n<!-- a -->{body}<!-- /a -->\nAfter\n\n<!-- b -->{body}<!-- /b -->\n"


def test_the_benchmark_loads_and_a_crash_is_no_measurement(tool):
    assert "scaling" in tool("benchmark").SUITES
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        tool("bench.machine").measure("-c", "print(1); 1 / 0")


def test_the_merge_suite_gives_the_published_figure(tool, tmp_path):
    setting = tool("bench.setting").Setting(real_data("crosswalk-merge").parent, tmp_path, 1, 1)
    rows = tool("bench.merge").run(setting)[0].rows[1:]
    assert [row[:2] for row in rows] == [("`published`", "0.740"), ("`grouped`", "0.740")]


def test_the_minutes_suite_measures_what_is_chosen_and_missing_and_keeps_the_other_rows(tool, tmp_path, monkeypatch):
    minutes, machine, commands = tool("bench.minutes"), tool("bench.machine"), []

    def mmx(verb, *words, **_):
        if verb == "train":
            commands.append(words[0])
            run = words[words.index("--work-dir") + 1]
            write(run / "manifest.json", json.dumps({"format_version": 2, "config": "detect.py"}))
            write(run / "config.json", json.dumps({"preprocess": {"resize": 224, "stride": 32}}))
        return machine.Measured(json.dumps({"metrics": {"map": 0.3}}), 0, 90, 0)

    def ultralytics(task, size, start, **_):
        commands.append((size, start.name))
        return machine.Measured(json.dumps({"own_map": 70 / size, "predictions": "none", "seconds": 180}), 0, 0, 0)

    def run(suite, *sets, work="work", processor="One"):
        monkeypatch.setattr(benchmark, "processor", lambda: processor)
        words = [tmp_path, "--only", suite, "--work", tmp_path / work, "--page", page, *(f"--set={s}" for s in sets)]
        benchmark.main(list(map(str, words)), standalone_mode=False)
        return page.read_text()

    benchmark, page = tool("benchmark"), tmp_path / "page.md"
    monkeypatch.setattr(benchmark, "log", SimpleNamespace(setLevel=str))
    monkeypatch.setattr(benchmark.Setting, "copy", lambda *_: tmp_path)
    monkeypatch.setattr(benchmark.Setting, "peers", SimpleNamespace(ultralytics=ultralytics, python=str, versions=list))
    monkeypatch.setattr(machine, "mmx", mmx)
    for name in ("_with_test_split", "_download"):
        monkeypatch.setattr(minutes.Measurements, name, lambda *_: None)
    first = run("minutes-fast", "steel")
    assert commands == ["detect", (224, "yolov5n-coco.safetensors"), (320, "yolov5n-coco.safetensors")]
    cells = "| 0.300 (224 px, 90 s) | 0.312 (224 px, 180 s) | -0.013 |"
    assert f"| `steel` {cells}" in first and "lower bound" in first
    assert run("minutes-fast", "steel") == run("minutes-fast", "flowers") == first and len(commands) == 3
    second = run("minutes-fast", "bccd", work="other", processor="Two")
    assert f"| `steel`, on One {cells}\n| `bccd` {cells}" in second and len(commands) == 6
    assert f"| `steel` {cells}\n| `bccd`, on Two {cells}" in run("minutes-fast", "vehicles")
    assert "means" not in run("minutes-long", *minutes.SETS[:4])
    whole = run("minutes-long", minutes.SETS[4], work="other")
    assert "The means are 0.300 and 0.312. Over the first three, mmx has 0.96 times" in whole


def test_the_curve_compares_times_at_the_peers_best_score(tool):
    curve = tool("bench.curve")
    theirs = [curve.Point("peer", 160, 0.3, 2), curve.Point("peer", 320, 0.5, 8)]
    ours = [curve.Point("small", 160, 0.49, 1), curve.Point("large", 320, 0.7, 30), curve.Point("middle", 224, 0.5, 3)]
    assert "middle at 224 pixels takes 0.38 of its time" in curve.at_the_peers_score(ours, theirs)
    assert "None reaches" in curve.at_the_peers_score(ours[:1], theirs)
