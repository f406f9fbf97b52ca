"""The process between vramplan and the command. It stays outside the protection, and cleans up however vramplan ends.

It reads a request from its input, and answers how the command started. It answers each further line with the processes
that are alive. When its input closes, as it does even if vramplan is killed, it ends them all.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from calc.dryrun.sandbox import kernel, landlock, overlay
from calc.dryrun.sandbox.downloads import keep_downloads
from calc.dryrun.sandbox.family import Family
from calc.dryrun.sandbox.inside.mirror import Mirror
from calc.dryrun.sandbox.places import named_paths

_SETUP_SECONDS = 20  # A mount whose server is down never answers.
_READY = b"ready"
_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

Request = dict[str, Any]  # as command.py writes it


class UnavailableError(Exception):
    """The system lacks this protection, and the command has not started."""


def main() -> None:
    request = json.loads(sys.stdin.readline())
    for number in _ENDINGS:
        signal.signal(number, lambda *_: sys.exit(1))
    if sys.platform == "linux":
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    with suppress(BrokenPipeError), ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, request["shared"], ignore_errors=True)
        try:
            first, answer = _start(request, cleanup)
        except UnavailableError as error:
            return _say({"unprotected": str(error)})
        except (OSError, ValueError) as error:
            return _say({"error": getattr(error, "strerror", None) or str(error)})
        family = Family(first)
        cleanup.callback(_end, family)
        _say(answer)
        for _ in sys.stdin:
            _say({"living": [member.pid for member in family.living()], "status": first.poll()})
    return None


def _say(answer: dict[str, Any]) -> None:
    os.write(sys.stdout.fileno(), json.dumps(answer).encode() + b"\n")


def _end(family: Family) -> None:
    for number in _ENDINGS:
        signal.signal(number, signal.SIG_IGN)
    family.kill()


def _start(request: Request, cleanup: ExitStack) -> tuple[subprocess.Popen[bytes], dict[str, Any]]:
    if request["protections"] is None:
        return _spawn(request, request["environment"]), {"protection": None, "mirror": None}
    if sys.platform != "linux":
        raise UnavailableError("that takes Linux")
    reasons: dict[str, str] = {}
    for protection in request["protections"]:
        # An overlay can't keep its changes on NFS or on another overlay, as a container's /tmp is.
        for parent in (None, "/var/tmp", "/dev/shm") if protection == "overlay" else (None,):
            with ExitStack() as attempt:
                try:
                    scratch = attempt.enter_context(_scratch_folder(parent))
                    changes = scratch / "root"
                    changes.mkdir()
                    start = _start_in_overlay if protection == "overlay" else _start_under_landlock
                    first = start(request, scratch, changes)
                except UnavailableError as error:
                    reasons.setdefault(protection, f"{protection}: {error}")
                    continue
                cleanup.push(attempt.pop_all())
                cleanup.callback(keep_downloads, changes, request["environment"])
                return first, {"protection": protection, "mirror": str(changes) if protection == "landlock" else None}
    raise UnavailableError("; ".join(reasons.values()))


@contextmanager
def _scratch_folder(parent: str | None) -> Iterator[Path]:
    """Its name starts with a dot, so that a script's `rm -rf /tmp/*` passes it by."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=".vramplan-", dir=parent)).resolve()
    except OSError as error:
        raise UnavailableError(error.strerror) from None
    try:
        yield folder
    finally:
        # The kernel's work folders have no permissions. Links lead to the user's own files, and are never followed.
        for inner, names, _ in os.walk(folder):
            for path in (Path(inner, name) for name in names):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _start_in_overlay(request: Request, scratch: Path, changes: Path) -> subprocess.Popen[bytes]:
    def enter() -> None:
        places = named_paths(request["command"], request["environment"])
        overlay.enter(scratch, changes, Path(request["shared"]), places)

    return _spawn_protected(request, request["environment"], enter)


def _start_under_landlock(request: Request, scratch: Path, changes: Path) -> subprocess.Popen[bytes]:
    mirror = Mirror(str(changes), [str(scratch), request["shared"]])
    try:
        version = min(landlock.abi(), request["newest_landlock"])
        variables = landlock.variables_in(mirror, scratch, request["environment"])
    except OSError as error:
        raise UnavailableError(error.strerror) from None
    return _spawn_protected(request, variables, lambda: landlock.enter(mirror, variables, version))


def _spawn_protected(
    request: Request, environment: dict[str, str], enter: Callable[[], None]
) -> subprocess.Popen[bytes]:
    """The command runs only once `enter` has returned."""
    with tempfile.TemporaryFile(buffering=0) as outcome:

        def enter_or_leave() -> None:
            try:
                signal.alarm(_SETUP_SECONDS)
                enter()
                signal.alarm(0)
                kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
                outcome.write(_READY)
            except OSError as error:
                outcome.write((error.strerror or str(error)).encode())
                os._exit(1)

        first = _spawn(request, environment, enter_or_leave)
        outcome.seek(0)
        said = outcome.read()
        if said != _READY:
            first.wait()
            raise UnavailableError(said.decode() or "a mount does not answer")
    return first


def _spawn(
    request: Request, environment: dict[str, str], prepare: Callable[[], None] | None = None
) -> subprocess.Popen[bytes]:
    with Path(request["output"]).open("ab") as output:
        return subprocess.Popen(
            request["command"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=prepare,
        )
