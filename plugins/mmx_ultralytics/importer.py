"""Renames an Ultralytics detector's tensors to those of YoloDetector with C2fBackbone, C2fNeck and YoloPointHead."""

from collections.abc import Iterator
from typing import Any

from mmx.errors import MmxError
from mmx.weights import StandIn, Weights

# Where each of its layers goes, in order. Upsampling and joining hold no weights.
_BACKBONE = ["stem", *(f"stages.{stage}.{part}" for stage in range(4) for part in range(2)), "pooling"]
_NECK = ["top_down.1", "top_down.0", "down.0", "bottom_up.0", "down.1", "bottom_up.1"]
_PLACES = {
    version: [*(f"backbone.{name}" for name in backbone), *(f"neck.{name}" for name in _NECK), "bbox_head"]
    for version, backbone in ((8, _BACKBONE), (10, [*_BACKBONE, "self_attention"]))
}
_HEADS = {"Detect": 8, "v10Detect": 10}

_SPLIT_AND_JOIN = {"cv1": "split", "cv2": "join", "m": "units"}
_TOWERS = {"cv2": "one_to_many.sides", "cv3": "one_to_many.classes"}
# For each of its classes, the names that its children have here.
_CHILDREN = {
    "Conv": {"conv": "0", "bn": "1"},
    "Bottleneck": {"cv1": "0", "cv2": "1"},
    "SCDown": {"cv1": "0", "cv2": "1"},
    "C2f": _SPLIT_AND_JOIN,
    "C2fCIB": _SPLIT_AND_JOIN,
    "SPPF": _SPLIT_AND_JOIN,
    "CIB": {"cv1": ""},
    "RepVGGDW": {"conv": "large", "conv1": "small"},
    "PSA": {**_SPLIT_AND_JOIN, "attn": "attend", "ffn": "feed_forward"},
    "Attention": {"qkv": "queries_keys_values", "proj": "project", "pe": "position"},
    "Detect": _TOWERS,
    "v10Detect": {**_TOWERS, "one2one_cv2": "one_to_one.sides", "one2one_cv3": "one_to_one.classes"},
}
_SCALES = {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"}


def convert(contents: Any) -> Weights | None:
    # An unfinished run has only the averaged weights.
    model = (contents.get("ema") or contents.get("model")) if isinstance(contents, dict) else None
    if not (isinstance(model, StandIn) and model.module.startswith("ultralytics.")):
        return None
    layers = [layer for layer in _children(_children(model)["model"]).values() if dict(_tensors(layer, ""))]
    version = _HEADS.get(layers[-1].name)
    if not version or len(layers) != len(_PLACES[version]) or any(layer.name not in _CHILDREN for layer in layers):
        kinds = ", ".join(dict.fromkeys(layer.name for layer in layers))
        raise MmxError(f"it is an Ultralytics model of {kinds}, and mmx reads YOLOv8 and YOLOv10 detectors.")
    tensors = {
        name: tensor
        for layer, place in zip(layers, _PLACES[version], strict=True)
        for name, tensor in _tensors(layer, place)
    }
    if "backbone.stem.1.weight" not in tensors:
        raise MmxError("its batch norms were fused for inference. Name the best.pt or last.pt that training wrote.")
    tensors["bbox_head.bins"] = tensors.pop("bbox_head.dfl.conv.weight").flatten()

    scale = _SCALES.get(len(tensors["backbone.stem.0.weight"]), "")
    if scale == "l" and "backbone.stages.0.1.units.2.0.0.weight" not in tensors:
        scale = "b"
    names = model.state.get("names") or {}
    size = (contents.get("train_args") or {}).get("imgsz")
    config = "yolov8.py" if version == 8 else "vdvwc_se_yolov10.py"
    return Weights(
        tensors,
        f"Ultralytics YOLOv{version}{scale}",
        list(map(str, names.values() if isinstance(names, dict) else names)),
        f"It fits {config} with --cfg-options model.scale={scale}." if scale else "",
        size if isinstance(size, int) else None,
    )


def _children(module: StandIn) -> dict[str, StandIn]:
    return {name: child for name, child in module.state["_modules"].items() if child is not None}


def _tensors(module: StandIn, place: str) -> Iterator[tuple[str, Any]]:
    for name, tensor in {**module.state["_parameters"], **module.state["_buffers"]}.items():
        if tensor is not None:
            yield f"{place}.{name}", tensor
    for name, child in _children(module).items():
        yield from _tensors(child, f"{place}.{_CHILDREN.get(module.name, {}).get(name, name)}".removesuffix("."))
