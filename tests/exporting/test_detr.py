"""MMDetection's DETRs, with fewer layers and queries."""

import numpy as np
import pytest
import torch

import mmx
from mmx.config.fitting import fit_to_classes
from mmx.config.loading import load_config
from mmx.engine.building import build_model
from mmx.exporting.agreement import same_rows
from mmx.ops.nms import select
from mmx.tasks.detection.limits import as_table, detect
from mmx.tasks.detection.network import DetectorNetwork
from support import scene

DINO = "dino/dino-4scale_r50_8xb2-12e_coco"
DETRS = [
    DINO,
    "deformable_detr/deformable-detr_r50_16xb2-50e_coco",
    "deformable_detr/deformable-detr-refine-twostage_r50_16xb2-50e_coco",
    "detr/detr_r50_8xb2-150e_coco",
    "conditional_detr/conditional-detr_r50_8xb2-50e_coco",
    "dab_detr/dab-detr_r50_8xb2-50e_coco",
]


def smaller(name):
    options = {"encoder.num_layers": 1, "decoder.num_layers": 2, "num_queries": 40, "test_cfg.max_per_img": 10}
    options |= {"backbone": {"type": "C2fBackbone"}, "neck.in_channels": [64, 128, 256]}
    if not name.startswith(("dino", "deformable")):
        options |= {"backbone": {"type": "ResNet", "depth": 18, "base_channels": 8, "out_indices": (3,)}}
        options |= {"neck.in_channels": [64]}
    return {f"model.{key}": value for key, value in options.items()}


@pytest.mark.parametrize("name", DETRS, ids=lambda name: name.partition("/")[2].partition("_r50")[0])
@torch.no_grad()
def test_the_exportable_steps_give_mmdetections_own_boxes(name):
    settings = load_config(f"mmdet::{name}.py", smaller(name))[1]
    fit_to_classes(settings, 3)
    torch.manual_seed(0)
    # Batch norm stays on the batch's statistics: with a new network's, the signal dies out.
    model = build_model(settings).eval()
    model.backbone.train()
    for layer_name, weight in model.named_parameters():
        if "sampling_offsets" in layer_name or "attention_weights" in layer_name or layer_name == "level_embed":
            weight.normal_(0, 0.1)
    network, images = DetectorNetwork(model), torch.randn(2, 3, 90, 135)
    for model.data_preprocessor.pad_size_divisor in (1, 80):
        found = network.values(network.on_device(images))
        for boxes, scores, output in zip(found["boxes"], found["scores"], detect(model, images), strict=True):
            table = select(boxes.numpy(), scores.numpy(), network.selection, None)
            np.testing.assert_allclose(table, as_table(output), atol=2e-3)


@torch.no_grad()
def test_an_input_with_fewer_cells_than_queries():
    settings = load_config(f"mmdet::{DINO}.py", smaller(DINO))[1]
    torch.manual_seed(0)
    model = build_model(settings).eval()
    # Until then, its level embedding is uninitialised memory.
    model.init_weights()
    (found,) = detect(model, torch.randn(1, 3, 16, 48))
    assert len(table := as_table(found)) == 10 and (table[:, :4].max(axis=0) <= [48, 16, 48, 16]).all()


@pytest.mark.slow
def test_dino_exports(few_shapes):
    """`export` itself compares the outputs, at other sizes and on a batch too."""
    options = smaller(DINO) | {"model.decoder.num_layers": 1}
    run = mmx.train(f"mmdet::{DINO}.py", data=few_shapes, epochs=1, imgsz=96, weights="none", cfg_options=options).run
    models = mmx.load(run), mmx.load(mmx.export(run, format="openvino", max_loss=1).path)
    expected, found = (model.predict(scene(2, 200, 90), 0)[0].detections[0] for model in models)
    assert [*found.box, found.score] == pytest.approx([*expected.box, expected.score], abs=0.1)


def test_queries_may_be_swapped_and_a_few_replaced_but_not_wrong():
    rng = np.random.default_rng(0)
    boxes, scores, order = rng.uniform(0, 100, (2, 50, 4)), rng.random((2, 50, 3)), rng.permutation(50)

    def agrees(own_boxes, own_scores):
        return same_rows([(own_boxes, boxes, 0.1), (own_scores, scores, 0.002)])

    assert agrees(boxes[:, order] + 9 * (order < 3)[:, None], scores[:, order])
    assert not agrees(boxes[:, order], scores)
    assert not agrees(boxes + 9 * (order < 10)[:, None], scores)
    assert not agrees(boxes[::-1], scores[::-1]) and not agrees(boxes[:, 1:], scores[:, 1:])
