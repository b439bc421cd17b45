"""Pedestrian crossings: the merge of stripes into crossings, and simulated streets."""

from mmx.plugins import DemoSet, PostProcessor, hookimpl


@hookimpl
def mmx_components() -> list[PostProcessor]:
    return [PostProcessor("crosswalk_merge", "mmx_crosswalk.merge:CrosswalkMerge", "Joins stripes into crossings")]


@hookimpl
def mmx_data_formats() -> list[DemoSet]:
    return [DemoSet("streets", "mmx_crosswalk.simulation:write_streets", "Simulated streets with stripes and vehicles")]
