"""The hook that fills the run folder and moves the progress bar."""

from numbers import Real
from time import monotonic
from typing import Any

from mmengine.hooks import Hook

from mmx.engine.checkpoints import save_checkpoint
from mmx.messages import Advance
from mmx.results import Scores
from mmx.runs import Run


class RunRecorder(Hook):
    """After each validation: a row of metrics, `last`, and `best` as the validation loop ranks them."""

    # After EMAHook has put the trained weights back.
    priority = "VERY_LOW"
    best_scores: Scores

    def __init__(self, run: Run, card: dict[str, Any], advance: Advance) -> None:
        self.run, self.card, self.advance = run, card, advance
        self.rows: list[dict[str, float]] = []
        self.best: dict[str, float] | None = None
        self.losses: list[float] = []
        self.validation_text = ""

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        loop = runner.train_loop
        self.losses.append(loop.last_loss)
        recent = self.losses[-50:]
        text = f"epoch {runner.epoch + 1}  loss {sum(recent) / len(recent):.3f}{self.validation_text}"
        self.advance(loop.progress, text)

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        loop, validation = runner.train_loop, runner.val_loop
        row = {
            "epoch": runner.epoch,
            "progress": loop.progress,
            "seconds": monotonic() - runner.started,
            "images_seen": loop.images_seen,
            "lr": runner.optim_wrapper.param_groups[0]["lr"],
            "train_loss": sum(self.losses) / len(self.losses),
            **{name: float(value) for name, value in metrics.items() if isinstance(value, Real)},
        }
        self.rows.append(row)
        self.losses.clear()
        self.validation_text = f"  {validation.summary.format_map(row)}"

        contents = {"state_dict": runner.model.state_dict(), "optimizer": runner.optim_wrapper.state_dict()}
        runner.call_hook("before_save_checkpoint", checkpoint=contents)
        card = {**self.card, "validation": row, **validation.chosen()}
        save_checkpoint(self.run.checkpoint("last"), card, contents)
        if self.best is None or validation.rank(row) >= validation.rank(self.best):
            self.best, self.best_scores = row, validation.scores
            save_checkpoint(self.run.checkpoint("best"), card, {"state_dict": contents["state_dict"]})
        self.run.save("metrics", self.rows)
        self.run.update(best=self.best, seconds=row["seconds"])
