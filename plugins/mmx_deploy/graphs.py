"""Which part of a network may be quantised."""

from collections.abc import Iterable, Mapping


def after_the_layers(inputs: Mapping[str, Iterable[str]], layers: Iterable[str]) -> set[str]:
    """The nodes that lead to no layer: the last layers, and the decoding of their outputs, which 8 bits can't hold.

    `inputs` names for each node the nodes that feed it.
    """
    feeding: set[str] = set()
    waiting = [source for layer in layers for source in inputs[layer]]
    while waiting:
        if (node := waiting.pop()) not in feeding:
            feeding.add(node)
            waiting += inputs[node]
    return inputs.keys() - feeding
