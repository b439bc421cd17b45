"""Validation with the same NumPy metrics as `mmx test`, and with the loss that training minimises."""

from typing import Any

import numpy as np
import torch
from mmengine.runner import ValLoop

from mmx.metrics.classification import ClassificationScores, score_classification


def for_validation(model: Any, batch: dict[str, Any]) -> dict[str, Any]:
    data = model.data_preprocessor(batch, False)
    for sample in data["data_samples"]:
        # A model with Mixup gets its labels one-hot, in integers that no loss takes until they are mixed.
        if "gt_score" in sample:
            sample.gt_score = sample.gt_score.float()
    return data


class ValidationLoop(ValLoop):
    """Metrics named in `val_evaluator` are computed as well."""

    scores: ClassificationScores

    def __init__(self, runner: Any, dataloader: Any, evaluator: Any) -> None:
        super().__init__(runner, dataloader, evaluator)

    @torch.no_grad()
    def run(self) -> dict[str, float]:
        runner, model = self.runner, self.runner.model
        runner.call_hook("before_val")
        runner.call_hook("before_val_epoch")
        model.eval()
        total_loss = 0.0
        labels = []
        for index, batch in enumerate(self.dataloader):
            runner.call_hook("before_val_iter", batch_idx=index, data_batch=batch)
            data = for_validation(model, batch)
            features = model.extract_feat(data["inputs"])
            loss, _ = model.parse_losses(model.head.loss(features, data["data_samples"]))
            outputs = model.head.predict(features, data["data_samples"])
            total_loss += loss.item() * len(outputs)
            labels += [(sample.gt_label.item(), sample.pred_label.item()) for sample in outputs]
            if self.evaluator.metrics:
                self.evaluator.process(data_samples=outputs, data_batch=batch)
            runner.call_hook("after_val_iter", batch_idx=index, data_batch=batch, outputs=outputs)
        truth, predicted = np.array(labels).T
        self.scores = score_classification(truth, predicted, self.dataloader.dataset.metainfo["classes"])
        metrics = {**self.evaluator.evaluate(len(labels)), "val_loss": total_loss / len(labels), **self.scores.metrics}
        runner.call_hook("after_val_epoch", metrics=metrics)
        runner.call_hook("after_val")
        return metrics
