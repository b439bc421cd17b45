"""Trains an Ultralytics model from random weights for a fixed time. Run it with the Python of the peer's environment.

It writes cache files beside the labels, so give it a copy of the data: `mmx data convert DATA COPY --format yolo`.
"""

import argparse
import os
import time
from pathlib import Path

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("copy", type=Path)
    parser.add_argument("--model", default="yolov8n")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    started = time.perf_counter()

    import torch
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    model = YOLO(f"{options.model}.yaml")
    # Left alone, it keeps one core idle.
    model.add_callback("on_train_epoch_start", lambda trainer: torch.set_num_threads(options.threads))
    scores = model.train(
        data=str(options.copy.absolute() / "data.yaml"),
        time=options.minutes / 60,
        imgsz=options.imgsz,
        project=str(options.copy.absolute().with_name("peer_runs")),
        name=f"{options.model}-{options.copy.name}",
        pretrained=False,
        device="cpu",
        cache=True,
        plots=False,
    )
    print(
        f"{options.model}: mAP50-95 {scores.box.map:.3f}, mAP50 {scores.box.map50:.3f} after "
        f"{time.perf_counter() - started:.0f} s in all; {model.trainer.best}"
    )


if __name__ == "__main__":
    main()
