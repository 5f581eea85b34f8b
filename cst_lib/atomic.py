"""Write files so that a crash leaves each one either old or new."""

import os
from pathlib import Path


def write_together(texts: dict[Path, str]) -> None:
    """Nothing is replaced until every text is safely on disk. They are then replaced in order."""
    drafts = {path: path.with_name(f".{path.name}.tmp") for path in texts}
    try:
        for path, draft in drafts.items():
            with open(draft, "w", encoding="utf-8", newline="") as file:
                file.write(texts[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    write_together({path: text})
