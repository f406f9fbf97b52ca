"""Who is asking, and so what a request may read.

A script or a command runs as the machine's owner. A hosted page sets a stranger's access for each of its runs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Access:
    owner: bool = True  # may name local paths and see this machine
    machine_token: bool = True  # may use the Hub token that this machine is logged in with
    token: str | None = field(default=None, repr=False)  # the asker's own Hub token


_current: ContextVar[Access | None] = ContextVar("access", default=None)


def current_access() -> Access:
    """A new thread starts as the owner: run a visitor's work there with `contextvars.copy_context().run`."""
    return _current.get() or Access()


def set_access(access: Access) -> None:
    _current.set(access)


@contextmanager
def acting_as(access: Access) -> Iterator[None]:
    before = _current.set(access)
    try:
        yield
    finally:
        _current.reset(before)
