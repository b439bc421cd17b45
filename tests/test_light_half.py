import json
from fnmatch import fnmatch

from support import ROOT, python

HEAVY = {"torch", "mmcv", "mmdet", "mmpretrain", "mmengine"}
# Every other module must import without them, as it does beside an export.
MAY_LOAD_TORCH = """
    mmx.engine mmx.engine.* mmx.openmmlab.* mmx.register mmx.config.registries
    mmx.testing.arrays mmx.testing.components mmx.testing.declarations mmx.testing.networks
    mmx.tasks.*.network mmx.tasks.detection.dataset mmx.tasks.detection.limits
    mmx.tasks.detection.dense mmx_rotated.dataset mmx_rotated.head mmx_rotated.losses
    mmx_*.network mmx_*.transforms mmx_*.augmentation
    mmx_huggingface.exporting mmx_huggingface.heads mmx_huggingface.prompted
    mmx_teacher.datasets mmx_teacher.losses mmx_teacher.precision mmx_teacher.running
    mmx_features.advice mmx_features.cache mmx_features.feeding mmx_features.mosaic
    mmx_features.judge_* mmx_deploy.ncnn_tracing
    mmx_features.probing mmx_features.pyramid mmx_features.store mmx_features.views
    mmx_se_c2f.* mmx_timm.* mmx_ultralytics.* mmx_yolo.*
"""
IMPORT_EACH = f"""
import importlib, json, sys

class Refusing:
    def find_spec(self, name, *_):
        if name in {HEAVY}:
            raise SystemExit(name)

sys.meta_path.insert(0, Refusing())
heavy = []
for module in sys.argv[1:]:
    try:
        importlib.import_module(module)
    except SystemExit:
        heavy.append(module)
print(json.dumps(heavy))
"""


def test_only_the_listed_modules_import_torch_or_openmmlab():
    roots = {"mmx": ROOT, "mmx_cli": ROOT / "cli", "mmx_*": ROOT / "plugins"}
    modules = [
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for package, root in roots.items()
        for path in sorted(root.glob(f"{package}/**/*.py"))
        if path.stem != "__main__"
    ]
    assert {"mmx.tasks.detection.task", "mmx_cli.main", "mmx_rejection.extension"} <= set(modules)
    result = python("-c", IMPORT_EACH, *modules)
    assert result.returncode == 0, result.stderr
    heavy, patterns = json.loads(result.stdout), MAY_LOAD_TORCH.split()
    assert [name for name in heavy if not any(fnmatch(name, pattern) for pattern in patterns)] == []
    assert [pattern for pattern in patterns if not any(fnmatch(name, pattern) for name in heavy)] == []


def test_help_and_listings_import_not_even_numpy():
    script = f"""
import sys
from mmx_cli.main import main
for arguments in (["--help"], ["plugins", "list"], ["train", "--help"], ["configs"], ["runs"]):
    main(arguments, standalone_mode=False)
print({HEAVY | {"numpy"}} & set(sys.modules))
"""
    result = python("-c", script)
    assert result.stdout.endswith("\nset()\n"), result.stdout + result.stderr
