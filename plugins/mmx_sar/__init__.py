"""Radar images: MSTAR's layout and raw files, augmentation and corruptions for chips, CFAR, and simulated ships."""

from mmx.plugins import Component, Corruption, DataFormat, DemoSet, Finder, ImageDecoder, hookimpl

PHOENIX_SUFFIX = r"\.\d{3}"


@hookimpl
def mmx_components() -> list[Component]:
    transforms = [
        Component(name, f"mmx_sar.augmentation:{name}", summary, registry="TRANSFORMS")
        for name, summary in [
            ("RandomPatch", "Cuts a square at a random place, by default of the network's input size"),
            ("RandomHeading", "Turns a chip about its centre, and may mirror it"),
            ("RandomGeometry", "Turns, moves, mirrors and foreshortens a chip, and shortens its shadow"),
            ("RandomClutter", "Swaps the ground around the target for another chip's"),
            ("RandomImpulses", "Replaces some pixels by uniform noise"),
            ("RandomGain", "Multiplies a chip's magnitude by one random factor"),
            ("RandomSpeckle", "Multiplies each pixel's magnitude by noise"),
            ("RandomSharpen", "Sharpens a chip's magnitude with an unsharp mask"),
        ]
    ]
    return [
        *transforms,
        Finder("CFAR", "mmx_sar.cfar:CFAR", "Finds bright targets in a radar scene"),
        Corruption("noise", "mmx_sar.corruptions:Noise", "Replaces a share of the pixels by uniform noise"),
        Corruption("speckle", "mmx_sar.corruptions:Speckle", "Multiplies each pixel by noise"),
        Corruption("mask", "mmx_sar.corruptions:Mask", "Fills the centre with the background around it"),
    ]


@hookimpl
def mmx_data_formats() -> list[DataFormat | ImageDecoder | DemoSet]:
    return [
        DataFormat("mstar", "mmx_sar.mstar", "MSTAR in its CD layout, or raw Phoenix files"),
        ImageDecoder("phoenix", "mmx_sar.phoenix:decode", "MSTAR's raw magnitude and phase", PHOENIX_SUFFIX),
        DemoSet("sar-ships", "mmx_sar.simulation:write_ships", "Simulated radar chips of four hull types"),
    ]
