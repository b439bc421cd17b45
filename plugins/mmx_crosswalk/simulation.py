"""`demo:streets`: simulated streets from above, by day, at night and in rain, with YOLO labels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

WIDTH, HEIGHT = 320, 240
SEED = 2024
CLASSES = ("stripe", "car", "bus")
IMAGES = {"train": 120, "val": 30, "test": 60}
CONDITIONS = ("day", "night", "rain")

Colour = tuple[int, ...]


def write_streets(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    for split, number in IMAGES.items():
        for index in range(number):
            condition = CONDITIONS[index % len(CONDITIONS)]
            street = Street(rng)
            images, labels = (folder / kind / split / condition for kind in ("images", "labels"))
            for place in (images, labels):
                place.mkdir(parents=True, exist_ok=True)
            street.photograph(condition).save(images / f"simulated_{index:03}.jpg", quality=90)
            (labels / f"simulated_{index:03}.txt").write_text("".join(street.rows))
    places = "".join(f"{split}: images/{split}\n" for split in IMAGES)
    (folder / "data.yaml").write_text(f"{places}names: [{', '.join(CLASSES)}]\n")


class Street:
    """A road at a random angle, with a crossing or only a stop line. Places on it are (along, across) in pixels."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.rows: list[str] = []
        verge = rng.integers((40, 60, 30), (140, 150, 110), (6, 8, 3)).astype(np.uint8)
        self.image = Image.fromarray(verge).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
        angle = rng.normal(0, 0.12) + rng.integers(4) * np.pi / 2
        self.axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        self.centre = np.array([WIDTH, HEIGHT]) / 2 + rng.uniform(-30, 30, 2)
        lane, lanes = rng.uniform(30, 46), int(rng.integers(2, 5))
        road, paint = lane * lanes, self._grey(190, 250)
        self._paint(0, 0, 600, road + 14, self._grey(130, 180))
        self._paint(0, 0, 600, road, self._grey(50, 100))
        middles = (np.arange(lanes) - (lanes - 1) / 2) * lane
        for across in middles[1:] - lane / 2:
            for along in np.arange(1.3, 8, 1.1) * lane:
                for side in (-1, 1):
                    self._paint(side * along, across, lane / 2, 2, paint)
        self._paint(-0.9 * lane, road / 4, 5, road / 2, paint)
        if rng.random() < 0.75:
            for across in (np.arange(2 * lanes) - lanes + 0.5) * lane / 2:
                self._paint(0, across, 1.1 * lane, lane / 3.6, paint, "stripe")
        for across in middles:
            for side in (-1, 1):
                if rng.random() < 0.45:
                    self._vehicle(side, across, lane)

    def _grey(self, low: int, high: int) -> Colour:
        return tuple((self.rng.integers(low, high) + self.rng.integers(-5, 6, 3)).tolist())

    def _vehicle(self, side: int, across: float, lane: float) -> None:
        kind = "bus" if self.rng.random() < 0.3 else "car"
        length, width = np.multiply((2.2, 0.75) if kind == "bus" else (1.15, 0.6), lane * self.rng.uniform(0.9, 1.1))
        along = side * (lane * self.rng.uniform(1, 1.8) + length / 2)
        self._paint(along, across, length, width, tuple(self.rng.integers(20, 256, 3).tolist()), kind)
        windows = [(0.44, 0.06), (0.15, 0.08), (-0.2, 0.08)] if kind == "bus" else [(0.2, 0.16), (-0.27, 0.1)]
        for place, share in windows:
            self._paint(along + place * length, across, share * length, width * 0.75, (25, 35, 50))

    def _paint(self, along: float, across: float, length: float, width: float, colour: Colour, name: str = "") -> None:
        """A rectangle on the road. With a `name`, it gets a label if any useful part of it shows."""
        outline = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (length / 2, width / 2) + (along, across)
        corners = outline @ self.axes + self.centre
        ImageDraw.Draw(self.image).polygon(corners.flatten().tolist(), colour)
        low, high = np.clip([corners.min(axis=0), corners.max(axis=0) + 1], 0, (WIDTH, HEIGHT))
        if name and (high - low).min() >= 4:
            values = np.concatenate([(low + high) / 2, high - low]) / (WIDTH, HEIGHT, WIDTH, HEIGHT)
            self.rows.append(f"{CLASSES.index(name)} {' '.join(f'{value:.5f}' for value in values)}\n")

    def photograph(self, condition: str) -> Image.Image:
        blur = ImageFilter.GaussianBlur(1.3 if condition == "rain" else 0.6)
        pixels = np.asarray(self.image.filter(blur), np.float32)
        if condition == "night":
            rows, columns = np.indices((HEIGHT, WIDTH)) - self.rng.uniform(0, HEIGHT, (2, 1, 1))
            pixels *= 0.25 + np.exp(-(rows**2 + columns**2) / 90**2)[..., None] * (0.6, 0.5, 0.3)
        if condition == "rain":
            streaks = self.rng.random((HEIGHT // 12, WIDTH, 1)).repeat(12, axis=0) < 0.03
            pixels = 0.6 * pixels + 60 + 40 * streaks
        return Image.fromarray((pixels + self.rng.normal(0, 5, pixels.shape)).clip(0, 255).astype(np.uint8))
