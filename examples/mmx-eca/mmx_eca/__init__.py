from mmx.plugins import Component, ConfigFolder, hookimpl

MMX_CONTRACT = 1


@hookimpl
def mmx_components() -> list[Component]:
    return [Component("ECA", "mmx_eca.block:ECA", "Efficient channel attention", part="block")]


@hookimpl
def mmx_configs() -> list[ConfigFolder]:
    return [ConfigFolder("eca", "mmx_eca.configs", "detect.py with ECA")]
