"""AConvNet's published recipe as a bare PyTorch loop, stopped after a time. Prints its test accuracies as JSON.

Usage: aconvnet.py CHIPS.npz SECONDS. The file holds each chip's central 100 x 100 pixels, so no time goes on reading.
"""

import json
import sys
import time

import numpy as np
import torch
from torch import nn

BATCH, SIDE, PATCH, SHIFTS = 100, 88, 94, 7


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, kernel in ((1, 16, 5), (16, 32, 5), (32, 64, 6)):
        # Pooling before the ReLU gives the same values sooner.
        layers += [nn.Conv2d(inputs, outputs, kernel), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    layers += [nn.Conv2d(64, 128, 5), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Conv2d(128, classes, 3), nn.Flatten()]
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            nn.init.constant_(layer.bias, 0.1)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def accuracy(model: nn.Module, chips: torch.Tensor, labels: torch.Tensor) -> float:
    margin = (chips.shape[-1] - SIDE) // 2
    with torch.no_grad():
        scores = [model.eval()(part) for part in chips[:, None, margin:-margin, margin:-margin].split(BATCH)]
    model.train()
    return (torch.cat(scores).argmax(dim=1) == labels).double().mean().item()


def clock() -> float:
    """The time that its cores have given it, so that other work in this long hour costs the peer nothing."""
    return time.process_time() / torch.get_num_threads()


def main(file: str, seconds: float) -> None:
    torch.manual_seed(12321)
    data = {name: torch.from_numpy(values) for name, values in np.load(file).items()}
    chips, labels = data["train"], data["train_labels"]
    windows = chips.unfold(1, SIDE, 1).unfold(2, SIDE, 1)
    model = network(int(labels.max()) + 1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, weight_decay=4e-3)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [50], 0.1)
    spent, patches, curve = 0.0, 0, []
    while spent < seconds and len(curve) < 100:
        # An epoch is each chip's 49 patches of 94 x 94, each cut to 88 x 88 at random.
        for drawn in torch.randperm(len(chips) * SHIFTS**2).split(BATCH):
            started = clock()
            chip, top, left = torch.unravel_index(drawn, (len(chips), SHIFTS, SHIFTS))
            down, across = torch.randint(PATCH - SIDE + 1, (2, len(drawn)))
            loss = nn.functional.cross_entropy(model(windows[chip, top + down, left + across, None]), labels[chip])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            spent, patches = spent + clock() - started, patches + len(drawn)
            if spent >= seconds:
                break
        schedule.step()
        curve.append(accuracy(model, data["test"], data["test_labels"]))
        print(f"{spent:.0f} s, {patches} patches: {curve[-1]:.2%}", file=sys.stderr, flush=True)
    print(json.dumps({"by_epoch": curve, "patches": patches, "seconds": spent}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
