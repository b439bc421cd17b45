"""Post-processing over the frames of a video."""

from mmx.plugins import PostProcessor, hookimpl


@hookimpl
def mmx_components() -> list[PostProcessor]:
    return [PostProcessor("steady", "mmx_video.steady:Steady", "Steadies boxes over a video's frames")]
