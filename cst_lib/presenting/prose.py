"""Hand numbers to the prose, so that none is typed."""

import sys
from typing import Any

# MyST-NB's format for a glued value. Jupyter shows nothing for it, and nbval compares it.
PREFIX = "application/papermill.record/"
QUOTED = PREFIX + "text/plain"


def quote(spec: str, **values: Any) -> None:
    """Format each value with `spec`, and glue it under its name for the role {glue:text}."""
    texts = {name: format(value, spec).replace("-", "−") if spec else str(value) for name, value in values.items()}
    ipython = sys.modules.get("IPython")
    if ipython and ipython.get_ipython():  # a script has no prose
        for name, text in texts.items():
            ipython.display.display(
                {QUOTED: repr(text)}, raw=True, metadata={"scrapbook": {"name": name, "mime_prefix": PREFIX}}
            )
