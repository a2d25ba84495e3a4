"""One lock between processes, which needs no `flock`: Lustre and NFS may lack it, or keep it to one node.

The lock is a marker file that its holder touches every second. A holder that was killed loses it at once
to a process on the same machine, and after `LEASE` seconds to one on any other, such as a requeued job.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from icflib.errors import InputError

LEASE = 30.0  # seconds
HEARTBEAT = 1.0


@contextmanager
def locked(name: Path, refusal: str = "") -> Iterator[Callable[[], None]]:
    """Hold the lock `name`, waiting for any holder. Given a `refusal`, raise that if the holder is alive.

    A process that is suspended for longer than the lease can lose the lock. So this yields a function
    that raises if that has happened, to call just before replacing a file that others change too.
    """
    from filelock import SoftFileLease, Timeout

    marker = name.with_name(f"{name.name}.lease")
    lock = SoftFileLease(marker, lease_duration=LEASE, heartbeat_interval=HEARTBEAT)

    def confirm() -> None:
        if (owner := lock.owner) is None or owner.token != lock.token:
            raise InputError(f"Another process took {marker} while this one was suspended. Try again.")

    touches = set()
    while not lock.is_locked:
        try:
            lock.acquire(timeout=HEARTBEAT / 4, poll_interval=0.02)
        except Timeout:
            touches.add(_last_touch(marker))
            if refusal and len(touches - {None}) > 1:
                raise InputError(refusal) from None
        except OSError as error:
            raise InputError(f"Cannot write to {marker.parent}: {error.strerror}.") from None
    try:
        yield confirm
    finally:
        lock.release()


def _last_touch(marker: Path) -> int | None:
    try:
        with open(marker, "rb") as file:  # NFS may answer a plain `stat` from its cache
            return os.fstat(file.fileno()).st_mtime_ns
    except OSError:
        return None
