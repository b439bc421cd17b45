"""Which parts of a network stay in floating point. `inputs` names for each node the nodes that feed it."""

from collections.abc import Iterable, Mapping, Sequence

Inputs = Mapping[str, Iterable[str]]

_FIRST_LAYERS = 3


def after_the_layers(inputs: Inputs, layers: Iterable[str]) -> set[str]:
    """The nodes that lead to no layer: the last layers, and the decoding of their outputs, which 8 bits can't hold."""
    return inputs.keys() - _feeding(inputs, layers)


def fragile(inputs: Inputs, layers: Sequence[str], thin: Iterable[str]) -> set[str]:
    """What loses most in 8 bits: the first layers, the last two of each branch, and the `thin` ones.

    Those are depthwise and linear layers, whose few weights can't average out the rounding. `layers` is in order.
    """
    last = after_the_layers(inputs, layers)
    first = _feeding(inputs, layers[_FIRST_LAYERS : _FIRST_LAYERS + 1])
    return first | after_the_layers(inputs, (layer for layer in layers if layer not in last)) | set(thin)


def _feeding(inputs: Inputs, nodes: Iterable[str]) -> set[str]:
    feeding: set[str] = set()
    waiting = [source for node in nodes for source in inputs[node]]
    while waiting:
        if (node := waiting.pop()) not in feeding:
            feeding.add(node)
            waiting += inputs[node]
    return feeding
