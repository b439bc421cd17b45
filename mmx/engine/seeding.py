"""All randomness in a run derives from (seed, purpose, epoch, index), never from what ran before."""

import random
from enum import IntEnum

import numpy as np
import torch


class Purpose(IntEnum):
    ORDER = 0
    SAMPLE = 1
    STEP = 2


def seeds_for(seed: int, purpose: Purpose, epoch: int, number: int) -> list[int]:
    """`number` seeds for one epoch. Each depends on its index, and not on `number`."""
    return np.random.SeedSequence([seed, purpose, epoch]).generate_state(number).tolist()


def seed_everything(seed: int) -> None:
    """Seed the global generators that MMCV's and torchvision's transforms draw from."""
    random.seed(seed)
    np.random.seed(seed)
    # `torch.manual_seed` would visit every kind of accelerator, too slow for each sample.
    torch.default_generator.manual_seed(seed)
