"""Pedestrian crossings: simulated streets."""

from mmx.plugins import DemoSet, hookimpl


@hookimpl
def mmx_data_formats() -> list[DemoSet]:
    return [DemoSet("streets", "mmx_crosswalk.simulation:write_streets", "Simulated streets with stripes and vehicles")]
