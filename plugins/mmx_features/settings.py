"""A config's `feature_cache` section."""

import sys
from dataclasses import dataclass

from mmx.api import MmxError

SECTION = "feature_cache"
_SHARES = ("validated", "first_share", "share", "mosaic", "mosaic_until")


@dataclass(frozen=True)
class CacheSettings:
    """`views` of each training image are cached, and the share `validated` of the validation images. None: what fits.

    Of the time left, the images' first views may take `first_share`, and further ones end by `share`. Until the share
    `mosaic_until` of a detector's run, four images' maps are joined with the chance `mosaic`. Training notes in
    `fitted` what did fit, and for which data, size and length. Only a run that is alike in those takes that over.
    """

    enabled: bool = True
    memory_mb: float = 2048
    disk_mb: float = 20480
    views: float | None = None
    most_views: int = 16
    validated: float | None = None
    first_share: float = 0.65
    share: float = 0.4
    mosaic: float = 0.5
    mosaic_until: float = 0.8
    fitted: dict[str, float | None] | None = None

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            most, limit = (1, "to 1") if key in _SHARES else (sys.maxsize, "up")
            if key != "fitted" and value is not None and not 0 <= value <= most:
                raise MmxError(f"{SECTION}.{key} must be a number from 0 {limit}, not {value!r}.")
