"""Finds the images that are copies of each other, in time that grows about linearly."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from mmx.data import fingerprints

Twins = Mapping[str, set[str]]

# An image with this many look-alikes shows a scene that the set is full of, such as one part on a production line.
CROWD = 40
# There, only an image this many times closer than the crowd is a copy.
CROWD_RATIO = 4
_CANDIDATE_SIMILARITY = 0.6
# Up to _TREES * _LEAF images, all pairs are tried. Above, those that share a leaf in any of the random trees.
_TREES, _LEAF = 10, 1600
_CHUNK = 1024


def find_twins(prints: Mapping[str, np.ndarray]) -> Twins:
    """From fingerprints by digest to each image's copies by digest, itself included."""
    digests = sorted(prints)
    twins = {digest: {digest} for digest in digests}
    in_colour = any(not np.array_equal(*planes) for planes in prints.values())
    for plane in range(1 + in_colour if len(digests) > 1 else 0):
        for first, second in _copies(np.stack([prints[digest][plane] for digest in digests])).T.tolist():
            twins[digests[first]].add(digests[second])
            twins[digests[second]].add(digests[first])
    return twins


def families(twins: Twins) -> dict[str, str]:
    """For each digest, the least digest among its copies, their copies and so on."""
    family: dict[str, str] = {}
    for eldest in sorted(twins):
        waiting = [eldest]
        while waiting:
            if (digest := waiting.pop()) not in family:
                family[digest] = eldest
                waiting += twins[digest]
    return family


def _chunked(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    starts = range(0, len(arrays[0]), _CHUNK)
    return np.concatenate([function(*(array[start : start + _CHUNK] for array in arrays)) for start in starts])


def _copies(thumbnails: np.ndarray) -> np.ndarray:
    """(2, pairs) of indices."""
    descriptors = _chunked(lambda chunk: fingerprints.descriptor(fingerprints.texture(chunk)), thumbnails)
    pairs = _candidates(descriptors)
    if not pairs.size:
        return pairs

    def measure(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        used, places = np.unique([first, second], return_inverse=True)
        textures = fingerprints.texture(thumbnails[used])
        places = places.reshape(2, -1)
        pixels = fingerprints.detailed_pixels(textures)[places].min(axis=0)
        return np.stack([*fingerprints.compare(*textures[places]), pixels], axis=1)

    similarity, turn, pixels = _chunked(measure, *pairs).T
    crowd = np.ones(len(thumbnails))
    np.minimum.at(crowd, pairs[0], similarity)
    crowd[np.bincount(pairs[0], minlength=len(crowd)) < CROWD] = -np.inf
    stands_out = CROWD_RATIO * np.maximum(1 - similarity, 1e-4) < 1 - crowd[pairs[0]]
    likely = stands_out & fingerprints.convincing(similarity, pixels)

    found = [pairs[:, :0]]
    for each in np.unique(turn[likely]).astype(int):
        chosen = pairs[:, likely & (turn == each)]
        aligned = fingerprints.turned(thumbnails, each)
        alike = _chunked(lambda a, b, aligned=aligned: fingerprints.only_alike(thumbnails[a], aligned[b]), *chosen)
        found.append(chosen[:, ~alike])
    return np.concatenate(found, axis=1)


def _candidates(descriptors: np.ndarray) -> np.ndarray:
    """(2, pairs): for each image, up to CROWD others with the closest descriptors."""
    total = len(descriptors)
    keys, scores = np.empty(0, np.int64), np.empty(0, np.float32)
    rng = np.random.default_rng(0)
    exhaustive = total <= _TREES * _LEAF
    for _ in range(1 if exhaustive else _TREES):
        new_keys, new_scores = [keys], [scores]
        for leaf in [np.arange(total)] if exhaustive else _leaves(descriptors, np.arange(total), rng):
            members = descriptors[leaf]
            for start in range(0, len(leaf), _CHUNK):
                rows, columns, values = _closest(members[start : start + _CHUNK] @ members.T, start)
                new_keys.append(leaf[start + rows] * total + leaf[columns])
                new_scores.append(values)
        keys, first_seen = np.unique(np.concatenate(new_keys), return_index=True)
        scores = np.concatenate(new_scores)[first_seen]
        order = np.lexsort((-scores, keys // total))
        owners = keys[order] // total
        kept = order[np.arange(len(order)) - np.searchsorted(owners, owners) < CROWD]
        keys, scores = keys[kept], scores[kept]
    return np.stack(np.divmod(keys, total))


def _closest(scores: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    np.fill_diagonal(scores[:, start:], -1)
    active = np.flatnonzero(scores.max(axis=1) >= _CANDIDATE_SIMILARITY)
    most = min(CROWD, scores.shape[1])
    columns = scores[active].argpartition(-most, axis=1)[:, -most:].ravel()
    rows = active.repeat(most)
    close = scores[rows, columns] >= _CANDIDATE_SIMILARITY
    return rows[close], columns[close], scores[rows[close], columns[close]]


def _leaves(descriptors: np.ndarray, members: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    if len(members) <= _LEAF:
        yield members
        return
    direction = rng.standard_normal(descriptors.shape[1], np.float32)
    for half in np.array_split(members[np.argsort(descriptors[members] @ direction)], 2):
        yield from _leaves(descriptors, half, rng)
