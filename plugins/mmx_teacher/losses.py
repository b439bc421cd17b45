"""The distillation losses. They have no weights, so the student's checkpoints hold the student alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.hooks import Hook
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

_STRIDES = (16, 32)
_MOMENTUM, _RIDGE = 0.9, 0.01


class DistillationHook(Hook):
    """Adds to the losses of a model whose data samples come from `mmx_teacher.datasets`.

    A detector's maps must predict the teacher's features at each point (Romero et al., ICLR 2015), through the ridge
    regression over recent batches. A classifier matches the teacher's scores at a `temperature` (Hinton et al., 2015),
    and which images of a batch it finds alike (Tung and Mori, ICCV 2019).
    """

    def __init__(self, feature_weight: float = 8.0, score_weight: float = 1.0, temperature: float = 2.0) -> None:
        self.feature_weight, self.score_weight, self.temperature = feature_weight, score_weight, temperature
        self.moments: torch.Tensor | None = None
        self.latest: Any = None
        self.handles: list[Any] = []

    def before_train(self, runner: Any) -> None:
        model = runner.model
        losses: Callable[..., dict[str, torch.Tensor]]
        if hasattr(getattr(model, "head", None), "pre_logits"):
            # Mixup blends the images, and the teacher's outputs are those of one. It does blend the soft labels.
            if getattr(model.data_preprocessor, "batch_augments", None):
                return
            part, losses = model.head, self._for_classes
        else:
            part, losses = getattr(model, "neck", None) or getattr(model, "backbone", None), self._for_maps
        if part is None:
            return

        def note(part: Any, inputs: Any, output: Any) -> None:
            self.latest = (inputs, output) if part.training else None

        def add(model: Any, arguments: Any, data: Any, own: Any) -> Any:
            latest, self.latest = self.latest, None
            if data.get("mode") != "loss" or latest is None:
                return own
            with torch.autocast(data["inputs"].device.type, enabled=False):
                return {**own, **losses(part, latest[0], latest[1], data)}

        self.handles = [part.register_forward_hook(note), model.register_forward_hook(add, with_kwargs=True)]

    def after_train(self, runner: Any) -> None:
        for handle in self.handles:
            handle.remove()

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if self.moments is not None:
            checkpoint["distillation"] = self.moments

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.moments = checkpoint.get("distillation")

    def _for_classes(self, head: Any, inputs: Any, logits: Any, data: Any) -> dict[str, torch.Tensor]:
        samples, logits = data["data_samples"], logits.float()
        # Each step has both, since MMEngine's log expects the same terms.
        losses = {"loss_teacher_scores": logits.new_zeros(()), "loss_teacher_features": logits.new_zeros(())}
        if rows := [row for row, sample in enumerate(samples) if "teacher_logits" in sample]:
            wanted = torch.stack([samples[row].teacher_logits for row in rows]).to(logits)
            known, chosen = wanted[0].isfinite().nonzero()[:, 0], logits[_beside(logits, torch.tensor(rows))]
            ours, theirs = ((each[:, known] / self.temperature).log_softmax(dim=1) for each in (chosen, wanted))
            divergence = functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)
            losses["loss_teacher_scores"] = self.score_weight * self.temperature**2 * divergence
        if len(rows := [row for row, sample in enumerate(samples) if "teacher_features" in sample]) > 2:
            wanted = torch.stack([samples[row].teacher_features for row in rows]).to(logits)
            embedding = head.pre_logits(inputs[0])[_beside(logits, torch.tensor(rows))].flatten(1).float()
            mismatch = 1 - (_similarities(embedding) * _similarities(wanted)).sum()
            losses["loss_teacher_features"] = self.feature_weight * mismatch
        return losses

    def _for_maps(self, part: Any, inputs: Any, maps: Any, data: Any) -> dict[str, torch.Tensor]:
        samples, images = data["data_samples"], data["inputs"]
        if "teacher_points" not in samples[0]:
            return {}
        maps = [maps] if isinstance(maps, torch.Tensor) else maps
        ours = _at_points(_chosen_maps(maps, images.shape[3]), samples, images)
        ours, wanted = (
            functional.pad(ours, (0, 1), value=1),
            torch.cat([own.teacher_features for own in samples]).to(ours),
        )
        errors = ours @ self._regression(ours.detach(), wanted) - wanted
        return {"loss_teacher_features": self.feature_weight * errors.square().sum() / max(errors.numel(), 1)}

    def _regression(self, ours: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """A learnt layer would start at random, and its gradients would spoil a pretrained backbone."""
        moments = ours.T @ torch.cat([ours, wanted], dim=1)
        all_reduce(moments)
        self.moments = moments if self.moments is None else _MOMENTUM * self.moments.to(moments) + moments
        own, shared = self.moments.split([ours.shape[1], wanted.shape[1]], dim=1)
        ridge = _RIDGE * own.diagonal().mean() + 1e-6
        return torch.linalg.solve_ex(own + ridge * torch.eye(len(own), device=own.device), shared)[0]


def _beside(other: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """On the other's device, without waiting for a GPU."""
    return values.to(other.device, non_blocking=other.is_cuda)


def _similarities(features: torch.Tensor) -> torch.Tensor:
    """Of each pair of rows, as one vector of unit length."""
    directions = functional.normalize(features - features.mean(dim=0), dim=1)
    return functional.normalize((directions @ directions.T).triu(1).flatten(), dim=0)


def _chosen_maps(maps: Sequence[torch.Tensor], width: int) -> list[torch.Tensor]:
    """Those nearest to each of `_STRIDES`. Finer ones are left free for small objects' outlines."""
    nearest = {min(range(len(maps)), key=lambda i: abs(width / maps[i].shape[3] - stride)) for stride in _STRIDES}
    return [maps[index] for index in sorted(nearest)]


def _at_points(maps: Sequence[torch.Tensor], samples: Sequence[Any], images: torch.Tensor) -> torch.Tensor:
    """(points, channels): the maps' values at each sample's `teacher_points`."""
    shapes = torch.tensor([images.shape[:1:-1], *(own.img_shape[1::-1] for own in samples)], dtype=torch.float32)
    sides, *own_sides = _beside(images, shapes)
    points = [own.teacher_points.to(sides) * side / sides for own, side in zip(samples, own_sides, strict=True)]
    grid = 2 * pad_sequence(points, batch_first=True)[:, :, None] - 1
    real = torch.arange(grid.shape[1]) < torch.tensor([len(own) for own in points])[:, None]
    values = [functional.grid_sample(own.float(), _within(grid, own), align_corners=False) for own in maps]
    places = _beside(images, real.nonzero()).unbind(1)
    return torch.cat(values, dim=1)[..., 0].transpose(1, 2)[places]


def _within(grid: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
    """No further out than the centres of the map's outermost cells. MPS has no padding_mode="border"."""
    reaches = (1 - 1 / side for side in cells.shape[:1:-1])
    return torch.stack([own.clamp(-reach, reach) for own, reach in zip(grid.unbind(3), reaches, strict=True)], dim=3)
