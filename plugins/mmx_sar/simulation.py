"""`demo:sar-ships`: simulated radar chips. Heading, place, size and sea vary; the deck tells the classes apart."""

from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 128
SEED = 2016
# Unbalanced in training, as FUSAR-Ship is.
CHIPS = {
    "train": {"BulkCarrier": 400, "Dredger": 160, "Fishing": 400, "Tanker": 240},
    "val": dict.fromkeys(("BulkCarrier", "Dredger", "Fishing", "Tanker"), 50),
    "test": dict.fromkeys(("BulkCarrier", "Dredger", "Fishing", "Tanker"), 100),
}


def write_ships(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    for split, classes in CHIPS.items():
        for hull, number in classes.items():
            (folder / split / hull).mkdir(parents=True)
            for index in range(number):
                # BMP, because speckle doesn't compress and trying takes longer than simulating.
                Image.fromarray(simulate_ship(hull, rng)).save(folder / split / hull / f"simulated_{index:03}.bmp")


def simulate_ship(hull: str, rng: np.random.Generator) -> np.ndarray:
    """One (SIDE, SIDE) uint8 amplitude chip."""
    length = rng.uniform(44, 68)
    beam = length * rng.uniform(0.2, 0.26)
    heading = rng.uniform(0, 2 * np.pi)
    rows, columns = np.indices((SIDE, SIDE)) - (SIDE / 2 + rng.uniform(-8, 8, (2, 1, 1)))
    along = (columns * np.cos(heading) + rows * np.sin(heading)) / (length / 2)
    across = (rows * np.cos(heading) - columns * np.sin(heading)) / (beam / 2)
    taper = np.clip((1 - along) / (0.6 if hull == "Fishing" else 0.25), 0, 1) ** 0.5
    aboard = (np.abs(along) < 1) & (np.abs(across) < taper)

    amplitude = np.full((SIDE, SIDE), rng.uniform(0.03, 0.12))
    # Seen from some angles, the deck's structures hardly return anything.
    contrast = rng.uniform(0.12, 1)
    amplitude[aboard] = 0.3 - 0.12 * contrast + contrast * _deck(hull, along[aboard], across[aboard], rng)
    # A few glints aboard, whatever the class.
    amplitude.flat[rng.choice(np.flatnonzero(aboard), rng.integers(1, 5))] += 1.5
    intensity = amplitude**2 * rng.exponential(1, amplitude.shape)
    image = np.sqrt(_with_sidelobes(intensity)) * rng.uniform(110, 190)
    return image.clip(0, 255).astype(np.uint8)


def _deck(hull: str, along: np.ndarray, across: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Radar amplitude of the structures. `along` runs from -1 (stern) to 1 (bow), and `across` from -1 to 1."""

    def ridge(values: np.ndarray, centre: float, width: float) -> np.ndarray:
        return np.exp(-(((values - centre) / width) ** 2))

    stern_house = ridge(along, -0.85, 0.12)
    rails = ridge(np.abs(across), 0.9, 0.2)
    if hull == "BulkCarrier":
        hatch_edges = ridge(np.sin(along * np.pi * rng.uniform(2.5, 3.5) + rng.uniform(0, np.pi)), 0, 0.45)
        return stern_house + 0.7 * hatch_edges + 0.15 * rails
    if hull == "Tanker":
        return stern_house + 0.75 * ridge(across, 0, 0.22) + 0.15 * rails
    if hull == "Dredger":
        return ridge(along, 0.65, 0.16) + 0.75 * rails
    return 0.2 + 0.8 * ridge(along, rng.uniform(-0.3, 0.2), 0.3) + 0.15 * rails


def _with_sidelobes(intensity: np.ndarray) -> np.ndarray:
    """Each scatterer leaks along range and azimuth, which draws the crosses seen on real chips."""
    distance = np.abs(np.subtract.outer(np.arange(SIDE), np.arange(SIDE)))
    leak = np.where(distance == 0, 1, 0.06 / np.maximum(distance, 1) ** 1.5)
    return leak @ intensity @ leak
