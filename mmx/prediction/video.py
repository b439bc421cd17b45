"""Frames from videos, streams and cameras, and back into a video."""

import itertools
import math
import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from mmx.errors import MmxError
from mmx.openmmlab.opencv import cv2
from mmx.prediction.records import Clip, Frame

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".flv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp", ".h264", ".mjpeg", ".mjpg", ".ogv"),
)
TIMEOUT_SECONDS = 20
_USUAL_RATE = Fraction(30)
# Containers round a video's length, and some count a longer sound track.
_SLACK_SECONDS = 1.0


def video_frames(place: str, source: str, name: str) -> Iterator[Frame]:
    """Upright frames, as a player shows them. `source` is what results call the file or URL at `place`."""
    import av

    index = 0
    try:
        # A file's name may hold a colon, which FFmpeg would take for a protocol.
        with av.open(place if "://" in place else f"file:{place}", timeout=TIMEOUT_SECONDS) as container:
            if not container.streams.video:
                raise MmxError("it holds no pictures")
            stream = container.streams.video[0]
            for frame in _decoded(container, stream, source, name):
                yield frame
                index += 1
    except (av.FFmpegError, OSError, MmxError) as error:
        # FFmpeg's whole message would repeat the address, with its password.
        cause = getattr(error, "strerror", None) or (str(error) if isinstance(error, MmxError) else "damaged")
        where = f"can't be read past frame {index - 1}" if index else "can't be read as a video"
        yield Frame(source, name, error=f"{source}: {where} ({cause}).")


def _decoded(container: Any, stream: Any, source: str, name: str) -> Iterator[Frame]:
    rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
    step, length = max(round(1 / (rate * stream.time_base)), 1), stream.duration or math.inf
    clip, start, timestamp = None, None, -step
    for index, decoded in enumerate(container.decode(stream)):
        turns = round(decoded.rotation / 90)
        aspect = (stream.sample_aspect_ratio or Fraction(1)) ** (-1 if turns % 2 else 1)
        clip = clip or Clip(rate, stream.time_base, aspect)
        start = decoded.pts if start is None else start
        # Raw streams have no timestamps, and some others have ones that go back.
        timestamp = timestamp + step if decoded.pts is None else max(decoded.pts - start, timestamp + 1)
        pixels = np.ascontiguousarray(np.rot90(decoded.to_ndarray(format="rgb24"), turns))
        yield Frame(source, name, pixels, clip, index, timestamp, progress=min(timestamp / length, 1))
    if clip is None:
        raise MmxError("it holds no pictures")
    if stream.frames > index + 1 and _SLACK_SECONDS < (length - timestamp - step) * stream.time_base < math.inf:
        raise MmxError(f"it is cut off, and should have {stream.frames:,} frames")


def camera_frames(number: int) -> Iterator[Frame]:
    source, name = f"camera:{number}", f"camera_{number}"
    camera = cv2.VideoCapture(number)
    try:
        rate = camera.get(cv2.CAP_PROP_FPS)
        clip = Clip(Fraction(rate).limit_denominator(1001) if rate > 0 else _USUAL_RATE, Fraction(1, 1000))
        started, timestamp = None, -1
        for index in itertools.count():
            got, pixels = camera.read()
            if not got:
                cause = "stopped sending" if index else "can't be opened. Check its number, and that it isn't in use"
                yield Frame(source, name, error=f"{source}: {cause}.")
                return
            started = started or time.monotonic()
            timestamp = max(round((time.monotonic() - started) * 1000), timestamp + 1)
            yield Frame(source, name, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), clip, index, timestamp)
    finally:
        camera.release()


class VideoWriter:
    """H.264 in MP4, upright, with the clip's own rate and timestamps."""

    def __init__(self, path: Path, clip: Clip, size: tuple[int, int]) -> None:
        import av

        self.clip = clip
        self.container = av.open(f"file:{path}", "w", format="mp4")
        self.stream = self.container.add_stream("libx264", clip.rate, options={"preset": "veryfast", "crf": "20"})
        # Players need even sides.
        self.stream.width, self.stream.height = (side + side % 2 for side in size)
        self.stream.pix_fmt = "yuv420p"
        self.stream.time_base = self.stream.codec_context.time_base = clip.time_base
        self.stream.codec_context.sample_aspect_ratio = clip.aspect

    def write(self, pixels: np.ndarray, timestamp: int) -> None:
        import av

        if pixels.shape[0] % 2 or pixels.shape[1] % 2:
            pixels = np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)], "edge")
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts, frame.time_base = timestamp, self.clip.time_base
        self.container.mux(self.stream.encode(frame))

    def close(self) -> None:
        self.container.mux(self.stream.encode())
        self.container.close()
