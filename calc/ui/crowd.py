"""How busy the server is, so that work which nobody asked for can wait."""

import time
from collections import deque

from streamlit.runtime import get_instance
from streamlit.runtime.scriptrunner import get_script_run_ctx

_RECENT_SECONDS = 10
_MOST_OTHERS = 2  # searches take up to a second each, and all sessions share one interpreter

_runs: deque[tuple[float, str]] = deque(maxlen=256)  # when, and of which session


def _session() -> str:
    run = get_script_run_ctx()
    return run.session_id if run else ""


def count_this_run() -> None:
    _runs.append((time.monotonic(), _session()))


def is_crowded() -> bool:
    since = time.monotonic() - _RECENT_SECONDS
    others = {session for when, session in _runs.copy() if when > since} - {_session()}
    present = list(filter(get_instance().is_active_session, others))  # a reload leaves a session behind
    return len(present) > _MOST_OTHERS
