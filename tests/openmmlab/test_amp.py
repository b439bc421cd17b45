import copy

import pytest
import torch

from mmx.config.fitting import fit_to_classes
from mmx.config.loading import load_config
from mmx.engine.building import build_model, building
from mmx.openmmlab.amp import BFloat16OptimWrapper

SMALL = {"in_channels": 32, "feat_channels": 32, "stacked_convs": 1}
HEADS = {
    "mmdet::yolox/yolox_tiny_8xb8-300e_coco.py": SMALL,
    "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py": SMALL,
    "mmdet::gfl/gfl_r50_fpn_1x_coco.py": SMALL,
    "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py": SMALL,
    "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py": SMALL,
    "mmdet::foveabox/fovea_r50_fpn_4xb4-1x_coco.py": SMALL,
}
# Far enough from the corner that bfloat16 counts in eights.
BOX = [1101.0, 13.0, 1187.0, 101.0]


def samples():
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData

    shapes = dict.fromkeys(("img_shape", "pad_shape", "batch_input_shape"), (128, 1280))
    truth = InstanceData(bboxes=torch.tensor([BOX]), labels=torch.tensor([1]))
    return [DetDataSample(metainfo=shapes, gt_instances=truth)]


def detector_of(**parts):
    from mmdet.models import SingleStageDetector

    model = SingleStageDetector.__new__(SingleStageDetector)
    torch.nn.Module.__init__(model)
    for name, part in parts.items():
        model.add_module(name, part)
    return model


def mixed(model):
    return BFloat16OptimWrapper(torch.optim.SGD(model.parameters())).optim_context(model)


def check_head(head, strides):
    """Its last layers give constants that bfloat16 holds exactly, so any change comes from what follows them."""
    torch.manual_seed(0)
    for layer in head.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.zeros_(layer.weight)
            if layer.bias is not None:
                layer.bias.data = torch.randint(1, 4, layer.bias.shape) / 2
    maps = [torch.zeros(1, 32, 128 // stride, 1280 // stride) for stride in strides]

    def outcome():
        losses = {key: sum(own) if isinstance(own, list) else own for key, own in head.loss(maps, samples()).items()}
        return losses, head.predict(maps, samples())[0].bboxes

    exact = outcome()
    with mixed(detector_of(bbox_head=head)):
        torch.testing.assert_close(outcome(), exact, rtol=1e-5, atol=1e-3)
    assert len(exact[1]) and "forward" not in vars(head)


@pytest.mark.parametrize("name", HEADS, ids=lambda name: name[7:].partition("/")[0])
def test_stock_heads_lose_no_precision(name):
    from mmdet.registry import MODELS
    from mmengine.config import ConfigDict

    settings = load_config(name)[1]
    fit_to_classes(settings, 2)
    model = copy.deepcopy(settings["model"])
    model["test_cfg"]["nms_pre"] = 20
    given = {**model["bbox_head"], **HEADS[name], **{key: model.get(key) for key in ("train_cfg", "test_cfg")}}
    with building("head", settings):
        head = MODELS.build(ConfigDict(given)).eval()
        check_head(head, [stride for stride, _ in head.prior_generator.strides])


def test_our_heads_lose_no_precision():
    from mmx_yolo.anchor_head import YoloAnchorHead
    from mmx_yolo.point_head import YoloPointHead

    check_head(YoloPointHead(2, [32] * 3, one_to_one=True).eval(), [8, 16, 32])
    check_head(YoloAnchorHead(2, [32], width=8).eval(), [32])


def test_regions_are_cut_where_they_lie():
    from mmdet.models import SingleRoIExtractor

    extractor = SingleRoIExtractor({"type": "RoIAlign", "output_size": 2}, 1, [1])
    stripes, regions = (torch.arange(1280) % 16).expand(1, 1, 128, 1280), torch.tensor([[0, *BOX]])
    with mixed(detector_of(extractor=extractor, other=torch.nn.Linear(1, 1))):
        pooled = extractor([stripes.bfloat16()], regions)
    torch.testing.assert_close(pooled, extractor([stripes.float()], regions))


def test_a_strided_convolution_of_one_cell_has_the_right_gradient():
    layer, cell = torch.nn.Conv2d(128, 128, 3, stride=2, padding=1), torch.rand(2, 128, 1, 1)
    with mixed(layer):
        output = layer(cell)
    exact = torch.autograd.grad(layer(cell).sum(), layer.weight)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), layer.weight), exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["dino/dino-4scale_r50_8xb2-12e", "detr/detr_r18_8xb2-500e", "cascade_rcnn/cascade-rcnn_r50_fpn_1x"]
)
def test_boxes_reach_every_loss_in_float32(name):
    settings = load_config(f"mmdet::{name}_coco.py")[1]
    fit_to_classes(settings, 2)
    settings["model"].update({"num_queries": 20} if "num_queries" in settings["model"] else {})
    torch.manual_seed(0)
    model, given, features = build_model(settings), [], []
    if hasattr(model, "level_embed"):
        # It is uninitialised memory, and `init_weights` would download the backbone.
        torch.nn.init.normal_(model.level_embed)
    for own, part in model.named_modules():
        if own.endswith(("loss_bbox", "loss_iou")):
            part.register_forward_pre_hook(lambda _, inputs: given.extend(inputs[:2]))
    model.backbone.conv1.register_forward_hook(lambda _, inputs, output: features.append(output.dtype))
    with building("model", settings), mixed(model):
        loss = model.parse_losses(model(torch.rand(1, 3, 128, 1280), samples(), mode="loss"))[0]
    loss.backward()
    assert features == [torch.bfloat16] and {boxes.dtype for boxes in given} == {torch.float32}
    assert not torch.equal(given[0], given[0].bfloat16().float()) or "rcnn" in name
