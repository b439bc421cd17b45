"""RTMDet's smaller heads start with boxes of no size, which overlap nothing and so give it almost no gradient."""

import torch
from mmdet.models import RTMDetSepBNHead

FIRST_REACH_IN_STRIDES = 3.0


def give_boxes_a_size(model: torch.nn.Module) -> None:
    """For a model that has just been initialised. Growing them takes thousands of steps, more than a short run has."""
    for head in model.modules():
        if isinstance(head, RTMDetSepBNHead) and not head.exp_on_reg:
            for layer in head.rtm_reg:
                torch.nn.init.constant_(layer.bias, FIRST_REACH_IN_STRIDES)
