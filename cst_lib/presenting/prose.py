"""Hand numbers to the prose, so that none is typed."""

from typing import Any


def quote(spec: str, **values: Any) -> None:
    """Format each value with `spec`, and glue it under its name for the role {glue:text}."""
    from myst_nb import glue

    for name, value in values.items():
        glue(name, format(value, spec).replace("-", "−") if spec else str(value), display=False)
