"""Importing this module puts every plugin's components into MMEngine's registries.

For stock MMDetection and MMPretrain scripts: `custom_imports = dict(imports=['mmx.register'])`.
"""

from mmx.engine.components import register_components

register_components()
