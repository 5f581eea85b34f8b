"""A user's own table: from a file to cells, from cells to values, and from values to a log."""

from importlib import import_module
from typing import Any

__all__ = ["TableLog", "read_contexts", "read_log"]


def __getattr__(name: str) -> Any:
    """These are imported when first used: they need `Log`, which itself reads text with `values`."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.table_log"), name)
