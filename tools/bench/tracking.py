"""Tracking: its accuracy and time on saved detections, the way from a file to tracks, and a long video's memory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bench import blobs
from bench.machine import Measured, measure, mmx
from bench.models import OUR_EXPORTS, PEER_EXPORTS, export_ours, export_theirs, trained_yolo
from bench.setting import SIZE, Setting, median
from bench.tables import Table, bold
from mmx import eval as evaluate
from mmx import track

# The tracker's constants were chosen on the first two sequences.
_PARTS = {"02 and 05": ("02", "05"), "09": ("09",), "10": ("10",), "09 and 10": ("09", "10")}
_OUR_TRACKER = """
import json, sys, time
from pathlib import Path
from mmx_video import following, mot, sequences
seconds = frames = 0
for own in mot.find_sequences(Path(sys.argv[1]), mot.DETECTIONS):
    found = list(sequences.by_frame(*sequences.read_detections(own, None), own.rate, own.length))
    follower = following.Follower() if sys.argv[2] == "True" else following.PatientFollower(own.rate)
    started = time.process_time()
    for number, strong, weak in found:
        follower.add(number / own.rate, strong, weak)
    follower.flush()
    seconds, frames = seconds + time.process_time() - started, frames + len(found)
print(json.dumps({"milliseconds": 1000 * seconds / frames}))
"""
CONF, _WIDE = 0.25, [192, SIZE]
_OUR_SIDE = """
import json, sys, time, mmx
model, found = mmx.load(sys.argv[1]), {}
model.predict(sys.argv[3], float(sys.argv[2]), track=True)
for video in sys.argv[3:]:
    started = time.perf_counter()
    boxes = [len(result.boxes.track) for result in model.stream(video, float(sys.argv[2]), track=True)]
    found |= {video: len(boxes) / (time.perf_counter() - started), f"{video} boxes": sum(boxes)}
print(json.dumps(found))
"""


def accuracy(setting: Setting) -> list[Table]:
    data, sides = setting.data / "mot17", {}
    folders = {name: setting.scratch() for name in ("ByteTrack", "BoTSORT", "online", "finished")}
    for name in ("ByteTrack", "BoTSORT"):
        sides[f"`trackers`, {name}"] = partial(
            setting.peers.run, "trackers", "trackers_side.py", name, data, folders[name]
        )
    for name, title in (("online", "`mmx track --online`"), ("finished", "`mmx track`")):
        track(data, folders[name], online=name == "online")
        sides[title] = partial(measure, "-c", _OUR_TRACKER, data, name == "online")
    parts = {name: setting.scratch() for name in _PARTS}
    for name, part in parts.items():
        for number in _PARTS[name]:
            (part / f"MOT17-{number}").symlink_to(data / f"MOT17-{number}")
    table = Table("On `mot17`", "HOTA", *parts, "IDF1", "MOTA", "CPU ms a frame")
    for (name, runs), folder in zip(setting.in_turns(sides).items(), folders.values(), strict=True):
        whole = evaluate(data, folder).metrics
        scores = whole["hota"], *(evaluate(own, folder).metrics["hota"] for own in parts.values())
        cells = (f"{score:.3f}" for score in (*scores, whole["idf1"], whole["mota"]))
        table.add(name, *cells, f"{median(runs, 'milliseconds'):.2f}")
    return [table]


def _pan(photos: Path, folder: Path) -> str:
    """At 1280 x 720, along a row of photos. The weights find most in those that they were trained on."""
    row = np.hstack([ImageOps.fit(Image.open(own).convert("RGB"), (720, 720)) for own in sorted(photos.iterdir())[:8]])
    return blobs.write_video(str(folder / "pan.mp4"), 400, lambda n: np.ascontiguousarray(row[:, 8 * n : 8 * n + 1280]))


def file_to_tracks(setting: Setting) -> list[Table]:
    data, weights = setting.copy("vehicles", "yolo"), trained_yolo(setting, "yolov8n", "vehicles")["weights"]
    pan = setting.once("tracking-pan-train", partial(_pan, data / "images/train"))
    videos = {"`cars.mp4`": str(setting.data / "cars.mp4"), "A pan, 720p": pan}

    sides: dict[str, Callable[[], Measured]] = {}
    for kind, options in PEER_EXPORTS.items():
        # For the videos' own shape, so that the peer too spends nothing on padding.
        size = SIZE if "dynamic" in options else _WIDE
        export = partial(export_theirs, setting, weights, kind, "vehicles", size)
        model = setting.once(f"tracking-ultralytics-{kind}", export)
        given = {"model": model, "videos": [*videos.values()], "size": _WIDE, "batch": options.get("batch", 1)}
        for tracker in (None, "bytetrack.yaml") if kind == "OpenVINO INT8" else ("bytetrack.yaml",):
            name = f"Ultralytics, {kind}, {'ByteTrack' if tracker else 'its default tracker'}"
            sides[name] = partial(setting.peers.ultralytics, "track", False, tracker=tracker, **given)
    theirs = list(sides)
    for kind in OUR_EXPORTS:
        model = setting.once(f"{setting.source}/tracking-{kind}", partial(export_ours, weights, kind, data))
        sides[f"mmx, {kind}"] = partial(measure, "-c", _OUR_SIDE, model, CONF, *videos.values())

    runs = setting.in_turns(sides)
    headings = (heading for title in videos for heading in (f"{title}: frames a second", "Against its best", "Boxes"))
    table = Table("From file to tracks, YOLOv8n", *headings)
    for name, own in runs.items():
        cells = []
        for video in videos.values():
            pace, best = median(own, video), max(median(runs[other], video) for other in theirs)
            cells += [
                f"{pace:.0f}",
                bold(pace / best) * (name not in theirs),
                f"{median(own, f'{video} boxes'):.0f}",
            ]
        table.add(name, *cells)
    return [table]


def cars(setting: Setting) -> list[Table]:
    """Two cars go up the picture, and two down."""
    video, table = str(setting.data / "cars.mp4"), Table("DETR on `cars.mp4`", "Up", "Down", "Time")
    options = "--classes", "car,truck,bus", "--line", "0,0.5,1,0.5", "--detect-every", 3, "--json"
    done = mmx("predict", "hf:facebook/detr-resnet-50", video, *options)
    counts = done.result["counts"][video]["line 1"]
    cells = (", ".join(f"{label} {number}" for label, number in counts[way].items()) for way in ("up", "down"))
    table.add(f"`{' '.join(map(str, options[:-1]))}`", *cells, f"{done.seconds:.0f} s")
    return [table]


def long_video(setting: Setting) -> list[Table]:
    table = Table("Frames tracked and counted", "Crossings", "Counted", "Peak memory")
    for frames in (50 * round(laps * setting.length) for laps in (200, 2000)):
        video, out = blobs.write_video(str(setting.scratch() / "long.mp4"), frames), setting.scratch()
        options = "--line", "0.5,0,0.5,1", "--zone", "0,0,0.5,1", "--format", "jsonl", "--out", out
        done = mmx("predict", "--plugin", blobs.__file__, "rule:blobs", video, *options)
        counted = (out / "events.csv").read_text("utf-8").count(",cross,")
        table.add(f"{frames:,}", f"{frames // 25:,}", f"{counted:,}", f"{done.megabytes:.0f} MB")
    return [table]
