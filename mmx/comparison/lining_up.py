"""One list of classes for runs that have different ones."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mmx.comparison.entries import Entry
from mmx.geometry import linked_groups


@dataclass(frozen=True)
class LinedUp:
    """`members` gives the runs' own names for each of `classes`. Only some runs know those in `partial`."""

    classes: list[str]
    members: list[list[str]]
    partial: list[str]

    def labels_of(self, entry: Entry) -> np.ndarray:
        """From the run's labels to the shared ones."""
        index = {name: label for label, names in enumerate(self.members) for name in names}
        return np.array([index[name] for name in entry.classes])


def line_up(entries: Sequence[Entry], digests: Sequence[str]) -> LinedUp:
    """Equal names are one class. One that a run lacks joins the class that this run has for its images or boxes."""
    names = list(dict.fromkeys(name for entry in entries for name in entry.classes))
    index = {name: position for position, name in enumerate(names)}
    links = [
        (index[name], index[other])
        for ours, theirs in itertools.permutations(entries, 2)
        if not set(ours.classes) <= set(theirs.classes)
        for name, other in _counterparts(ours, theirs, digests)
    ]
    members = [
        [names[position] for position in group] for group in sorted(map(sorted, linked_groups(len(names), links)))
    ]
    classes, partial = [], []
    for group in members:
        own = [[name for name in group if name in entry.classes] for entry in entries]
        # The name from the run that merged the most, unless that name hides the merge.
        fewest = min(filter(None, reversed(own)), key=len)
        hides = len(fewest) > 1 or (len(group) > 1 and all(fewest[0] in each for each in own))
        named = max(own, key=len) if hides else fewest
        classes.append(" + ".join(named))
        partial += classes[-1:] * (not all(own))
    return LinedUp(classes, members, partial)


def _counterparts(ours: Entry, theirs: Entry, digests: Sequence[str]) -> Iterator[tuple[str, str]]:
    lacking = set(ours.classes) - set(theirs.classes)
    for in_files in {**ours.class_changes, **theirs.class_changes}:
        name, other = (entry.class_changes.get(in_files, in_files) for entry in (ours, theirs))
        if name and other and name in lacking and other in theirs.classes:
            yield name, other
    # Data that was merged or renamed on disk tells only through the labels that both runs have for one object.
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for digest in digests:
        their_names = objects_in(theirs, digest)
        for place, name in objects_in(ours, digest).items():
            if name in lacking and place in their_names:
                votes[name][their_names[place]] += 1
    for name, counts in votes.items():
        yield name, counts.most_common(1)[0][0]


def objects_in(entry: Entry, digest: str) -> dict[tuple[int, ...], str]:
    """The class of each box by its corners, or else of the whole image."""
    sample = entry.samples[digest]
    if entry.task == "classification":
        return {(): entry.classes[sample.label]}
    return {tuple(map(round, box[1:5])): entry.classes[box.label] for box in sample.boxes}
