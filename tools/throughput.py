"""Training images a second through mmx, against a bare PyTorch loop over the same network. The two alternate."""

import statistics
import tempfile
import time
from pathlib import Path

import click
import torch
from machine import processor

import mmx
from mmx.config.loading import load_config
from mmx.messages import log
from mmx.runs import Run


def bare_loop(run: Run, images: int, amp: bool) -> float:
    """The run's network, layout, optimiser and batch size, on tensors in memory, with no augmentation."""
    settings = load_config(run.folder / "config.json")[1]
    loaded = mmx.load(run.folder)
    model = loaded.runtime.model.train()  # type: ignore[attr-defined]
    options = dict(settings["optim_wrapper"]["optimizer"])
    optimizer = getattr(torch.optim, options.pop("type"))(model.parameters(), **options)
    spec, batch = loaded.preprocess, settings["train_dataloader"]["batch_size"]
    inputs = torch.rand(32, batch, spec.size, spec.size, spec.channels).permute(0, 1, 4, 2, 3)
    labels = torch.randint(len(loaded.classes), (32, batch))
    steps = images // batch
    started = time.perf_counter()
    for step in range(steps):
        with torch.autocast("cpu", torch.bfloat16, enabled=amp):
            loss = torch.nn.functional.cross_entropy(model.head(model.backbone(inputs[step % 32])), labels[step % 32])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return steps * batch / (time.perf_counter() - started)


@click.command(help=__doc__)
@click.argument("config")
@click.option("--data")
@click.option("--batch", type=int)
@click.option("--amp", is_flag=True)
@click.option("--rounds", default=5)
def main(config: str, data: str | None, batch: int | None, amp: bool, rounds: int) -> None:
    log.setLevel("WARNING")
    ratios = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            mmx.train(config, data=data, batch=batch, amp=amp, epochs=4, device="cpu", work_dir=folder)
            run = Run(Path(folder))
            # From the first validation on, so with augmentation, validation and checkpoints.
            first, *_, last = run.history
            images = int(last["images_seen"] - first["images_seen"])
            ours, bare = images / (last["seconds"] - first["seconds"]), bare_loop(run, images, amp)
        ratios.append(ours / bare)
        print(f"mmx {ours:.0f}, bare loop {bare:.0f} images/s: {ours / bare:.1%}")
    print(f"Median {statistics.median(ratios):.1%} on {processor()}")


if __name__ == "__main__":
    main()
