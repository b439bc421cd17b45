"""Radar images: MSTAR's layout and raw files, augmentation for chips, and simulated ships."""

from mmx.plugins import Component, DataFormat, DemoSet, ImageDecoder, hookimpl

PHOENIX_SUFFIX = r"\.\d{3}"


@hookimpl
def mmx_components() -> list[Component]:
    return [
        Component(name, f"mmx_sar.augmentation:{name}", summary, registry="TRANSFORMS")
        for name, summary in [
            ("RandomPatch", "Cuts a square at a random place, by default of the network's input size"),
            ("RandomHeading", "Turns a chip about its centre, and may mirror it"),
            ("RandomGain", "Multiplies a chip's magnitude by one random factor"),
            ("RandomSpeckle", "Multiplies each pixel's magnitude by noise"),
            ("RandomSharpen", "Sharpens a chip's magnitude with an unsharp mask"),
        ]
    ]


@hookimpl
def mmx_data_formats() -> list[DataFormat | ImageDecoder | DemoSet]:
    return [
        DataFormat("mstar", "mmx_sar.mstar", "MSTAR in its CD layout, or raw Phoenix files"),
        ImageDecoder("phoenix", "mmx_sar.phoenix:decode", "MSTAR's raw magnitude and phase", PHOENIX_SUFFIX),
        DemoSet("sar-ships", "mmx_sar.simulation:write_ships", "Simulated radar chips of four hull types"),
    ]
