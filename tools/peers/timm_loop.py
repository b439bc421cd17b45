"""A plain timm fine-tuning loop, as its tutorials write it. Prints the last epoch's validation accuracy.

Usage: timm_loop.py DATA MODEL_NAME EPOCHS LEARNING_RATE SEED
"""

import sys
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


def main(data: Path, name: str, epochs: int, rate: float, seed: int) -> None:
    torch.manual_seed(seed)
    model = timm.create_model(name, pretrained=True, num_classes=len(ImageFolder(data / "train").classes))
    model.to(memory_format=torch.channels_last)
    facts = timm.data.resolve_model_data_config(model)
    training, validation = (
        DataLoader(ImageFolder(data / split, timm.data.create_transform(**facts, is_training=trains)), 32, trains)
        for split, trains in (("train", True), ("val", False))
    )
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=epochs * len(training))
    for _ in range(epochs):
        for images, labels in training:
            loss = torch.nn.functional.cross_entropy(model(images.to(memory_format=torch.channels_last)), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    model.eval()
    with torch.no_grad():
        print(
            torch.cat([model(images).argmax(dim=1) == labels for images, labels in validation]).double().mean().item()
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), int(sys.argv[5]))
