"""`--cfg-options`: changes to a config by dotted key. A mistyped key is an error, never a silent no-op."""

import ast
import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from mmx.plugins.manager import extension_sections
from mmx.utils.errors import MmxError, did_you_mean
from mmx.utils.nested import Settings

_OWN_KEYS = {
    *("data", "preprocess", "postprocess", "model", "optim_wrapper", "param_scheduler", "auto_scale_lr", "randomness"),
    *("train_dataloader", "val_dataloader", "train_cfg", "val_cfg", "val_evaluator", "work_dir", "load_from"),
    *("default_scope", "default_hooks", "custom_hooks", "custom_imports", "env_cfg", "log_processor", "visualizer"),
    *("task", "tune", "amp"),
}
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def top_level_keys() -> set[str]:
    return {*_OWN_KEYS, *extension_sections()}


def parse_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """From KEY=VALUE texts. A value is a Python literal in which words need no quotes, or else plain text."""
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise MmxError(f"--cfg-options takes KEY=VALUE, not '{pair}'.")
        try:
            overrides[key] = _literal(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, ValueError, TypeError):
            if text.strip().startswith(("[", "(", "{", "dict(")):
                raise MmxError(
                    f"--cfg-options {key}: can't read {text}. Quote the words in it, as in \"['2S1', 'a/b']\"."
                ) from None
            overrides[key] = text
    return overrides


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word.lower(), word)
        case ast.List(elts=items):
            return [_literal(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_literal(item) for item in items)
        case ast.Dict(keys=keys, values=values):
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _literal(keyword.value) for keyword in keywords}
    return ast.literal_eval(node)


def apply_overrides(settings: Settings, overrides: Mapping[str, Any]) -> None:
    """Set each dotted key. A key that is new to a component is checked later, against the component's arguments."""
    for key, value in overrides.items():
        *parents, last = parts = _parts(key, isinstance(value, dict))
        if parts[0] not in top_level_keys():
            if parts[0] in settings:
                raise MmxError(
                    f"--cfg-options {key}: '{parts[0]}' is only a variable of the config file, and setting "
                    "it now changes nothing. Set the key that uses it; `mmx configs show` prints them."
                )
            raise MmxError(f"--cfg-options: there is no key '{key}'.{_suggest(parts, settings)}")
        node: Any = settings
        for part in parents:
            slot = _slot(node, part, key)
            if isinstance(node, dict) and node.get(slot) is None:
                node[slot] = {}
            if isinstance(node[slot], tuple):
                node[slot] = list(node[slot])
            node = node[slot]
        slot = _slot(node, last, key)
        old = node.get(slot) if isinstance(node, dict) else node[slot]
        if type(old) in (int, float) and isinstance(value, str) and last != "time" and value != "auto":
            raise MmxError(f"--cfg-options {key} takes a number, not '{value}'.")
        node[slot] = copy.deepcopy(value)
        if isinstance(value, dict):
            # OpenMMLab's way to ask for what a dict does here anyway: replace the old one.
            node[slot].pop("_delete_", None)


def value_at(settings: Settings, key: str) -> Any:
    """None where a dict lacks it."""
    node: Any = settings
    for part in _parts(key):
        node = list(node) if isinstance(node, tuple) else node
        slot = _slot({} if node is None else node, part, key)
        node = node[slot] if isinstance(node, list) else (node or {}).get(slot)
    return node


def key_outside(overrides: Mapping[str, Any] | None, sections: Collection[str]) -> str | None:
    """The first override that lies in none of the sections that a command reads."""
    return next((key for key in overrides or {} if key.partition(".")[0] not in sections), None)


def _parts(key: str, is_dict: bool = False) -> list[str]:
    """Under `custom_keys`, a layer's name is one part, dots and all."""
    parts = key.split(".")
    if "custom_keys" not in parts[:-2]:
        return parts
    start, end = parts.index("custom_keys") + 1, len(parts) - (not is_dict)
    return [*parts[:start], ".".join(parts[start:end]), *parts[end:]]


def _slot(node: Any, part: str, key: str) -> Any:
    if isinstance(node, list):
        if len(named := [i for i, item in enumerate(node) if isinstance(item, dict) and item.get("type") == part]) == 1:
            return named[0]
        if not (part.isdecimal() and int(part) < len(node)):
            raise MmxError(
                f"--cfg-options {key}: '{part}' must be a position in a list of {len(node)}, or one item's type."
            )
        return int(part)
    if not isinstance(node, dict):
        raise MmxError(f"--cfg-options {key}: '{part}' would lie inside the plain value {node!r}.")
    return part


def _suggest(parts: list[str], settings: Settings) -> str:
    keys = list(_dotted_keys(settings))
    if same_ending := [key for key in keys if key.endswith("." + ".".join(parts))]:
        return f" Did you mean '{same_ending[0]}'?"
    rest = "".join(f".{part}" for part in parts[1:])
    return did_you_mean(".".join(parts), keys + [key + rest for key in top_level_keys()], listing=False)


def _dotted_keys(node: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _dotted_keys(value, f"{prefix}{key}.")
