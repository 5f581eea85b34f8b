"""Where the book's sources are: inside the package in a wheel, and beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
IS_CHECKOUT = not (PACKAGE / "_book").is_dir()
ROOT = PACKAGE.parent if IS_CHECKOUT else PACKAGE / "_book"
STORED_RESULTS = ROOT / "book" / "results"
