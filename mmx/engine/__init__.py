"""The half of mmx that needs torch and OpenMMLab. Importing it makes the stack importable."""

from mmx.openmmlab import import_stack

import_stack()
