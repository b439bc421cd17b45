"""ncnn's .param and .bin files. They have no room for metadata, so that is in a .json file beside them."""

import json
import re
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mmx.api import MmxError, require, shown, some, usable_cores, write_text

REQUIREMENTS = ["ncnn>=1.0.20261020"]
BESIDE = (".json",)
_converted: WeakKeyDictionary[Any, tuple[str, bytes]] = WeakKeyDictionary()


def check_installed(int8: bool) -> None:
    if int8:
        raise MmxError("ncnn's wheel has no tool for --int8. Leave that out, or give --format onnx.")
    require("Exporting to ncnn", "ncnn", "pnnx")


def _convert(network: Any) -> tuple[str, bytes]:
    from mmx_deploy.ncnn_tracing import convert

    if network not in _converted:
        with tempfile.TemporaryDirectory() as scratch:
            layers, weights = convert(network, Path(scratch))
        # What pnnx can't translate keeps its name in torch, such as aten::topk or F.grid_sample.
        if lacking := sorted(set(re.findall(r"^(\w+[.:]\S+) ", layers, re.MULTILINE))):
            raise MmxError(f"ncnn has no layer for this network's {some(lacking, 3)}. Give --format onnx.")
        _converted[network] = layers, weights
    return _converted[network]


def takes_any_size(network: Any) -> bool:
    """pnnx may also fix a size without a word, which only a trial shows."""
    wide = np.tile(network.example.numpy(), (1, 1, 2, 1))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            write(network, path := Path(scratch, "model.param"), "null", None, False)
            found = Session(path).run(wide, False)
        except MmxError:
            return False
    pairs = zip(found, network.run(wide), strict=True)
    return all(ours.shape == theirs.shape and np.allclose(ours, theirs, 0.01, 0.1) for ours, theirs in pairs)


def write(network: Any, path: Path, card: str, calibration: Iterable[np.ndarray] | None, careful: bool) -> None:
    import ncnn

    layers, weights = _convert(network)
    names = {"in0": "images", **{f"out{number}": name for number, name in enumerate(network.outputs)}}
    files = re.sub(r"(?<= )(in|out)\d+\b", lambda found: names.get(found[0], found[0]), layers).encode(), weights
    for file, content in zip((path, path.with_suffix(".bin")), files, strict=True):
        file.write_bytes(content)
    ranks = [output.ndim - 1 for output in network.run(network.example.numpy())]
    described = {
        "input": None if network.any_size else list(network.example.shape[1:3]),
        "outputs": dict(zip(network.outputs, ranks, strict=True)),
        "bytes": list(map(len, files)),
        "ncnn": ncnn.__version__,
        "mmx": json.loads(card),
    }
    write_text(path.with_suffix(".json"), json.dumps(described))


class Session:
    # ncnn holds Python's lock as it runs, so only its own threads can use several cores.
    runs_side_by_side = False

    def __init__(self, path: Path) -> None:
        require("An ncnn export", "ncnn")
        import ncnn

        described, files = json.loads(path.with_suffix(".json").read_bytes()), (path, path.with_suffix(".bin"))
        self.card, self.size = json.dumps(described["mmx"]), described["input"]
        self.ranks, self.lock = described["outputs"], threading.Lock()
        # An older release may run the layers without a word, and give wrong boxes. Releases are named by their dates.
        if ncnn.__version__ < described["ncnn"]:
            raise MmxError(
                f"{shown(path)} needs ncnn {described['ncnn']} or later, and this is {ncnn.__version__}. "
                "Upgrade it with `pip install -U ncnn`."
            )
        # ncnn may crash on a file that is cut short.
        if [file.stat().st_size for file in files] != described["bytes"]:
            raise ValueError("its files don't have the sizes that they were written with")
        self.net = ncnn.Net()
        options = self.net.opt
        options.num_threads, options.use_vulkan_compute = usable_cores(), False
        # Between images, its threads would spin on the cores that decode the next.
        options.openmp_blocktime = 0
        # It would take 16 bits where there are any, and its boxes would differ from those that were verified.
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage = False
        # From memory, since it can't open every path. It goes on using the weights where they lie.
        self.weights = files[1].read_bytes()
        if self.net.load_param_mem(path.read_text("utf-8")):
            raise ValueError("ncnn can't read its layers")
        self.net.load_model_mem(self.weights)

    def run(self, images: np.ndarray, side_by_side: bool) -> Sequence[np.ndarray]:
        import ncnn

        if self.size and list(images.shape[1:3]) != self.size:
            raise MmxError(f"This ncnn export takes only inputs of {self.size[1]} x {self.size[0]} pixels.")
        planes = np.ascontiguousarray(images[0].transpose(2, 0, 1))
        with self.lock, self.net.create_extractor() as extractor:
            # A copy has the alignment that ncnn's kernels need.
            extractor.input("images", ncnn.Mat(planes).clone())
            found = [extractor.extract(name) for name in self.ranks]
            if any(status for status, _ in found):
                raise MmxError(f"ncnn can't run this export on {images.shape[2]} x {images.shape[1]} pixels.")
            arrays = [np.array(output) for _, output in found]
        # pnnx drops the batch's axis only where it can follow it.
        return [own.reshape(1, *own.shape[-rank:]) for own, rank in zip(arrays, self.ranks.values(), strict=True)]
