"""Data sets as plain records, and what a data format plugin needs to make them."""

from mmx.data.annotations import AnnotationFile
from mmx.data.images import is_image, read_image
from mmx.data.names import UNSPLIT, split_named
from mmx.data.records import Box, ClassIds, Dataset, Predictions, Problem, ProblemError, Sample
from mmx.data.source import Source

__all__ = [
    "UNSPLIT",
    "AnnotationFile",
    "Box",
    "ClassIds",
    "Dataset",
    "Predictions",
    "Problem",
    "ProblemError",
    "Sample",
    "Source",
    "is_image",
    "read_image",
    "split_named",
]
