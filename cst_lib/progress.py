"""Progress bars, for work that turns out to be long."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
DELAY_SECONDS = 5.0
_silent = ContextVar("silent", default=False)


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """The variable TQDM_DISABLE=1 hides every bar."""
    return items if _silent.get() else tqdm(items, label, total, leave=False, delay=DELAY_SECONDS)


@contextmanager
def without_progress() -> Iterator[None]:
    """For fits inside a sweep, which has one bar for them all."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)
