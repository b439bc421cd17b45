"""Data sets as plain records, and what a data format plugin needs to make them."""

from mmx.data.images import is_image, read_image
from mmx.data.records import Dataset, Problem, Sample
from mmx.data.source import Source, split_named

__all__ = ["Dataset", "Problem", "Sample", "Source", "is_image", "read_image", "split_named"]
