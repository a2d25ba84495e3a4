"""Where work runs, and how it reports: devices, CPU threads, other processes, and progress."""

from icflib.runtime.devices import choose_device, describe, device_for, seconds_for, working_memory
from icflib.runtime.reports import announce, progress, report
from icflib.runtime.tasks import in_order
from icflib.runtime.threads import MAX_WORKERS, cores, one_thread, side_by_side, stop_if_cancelled

__all__ = [
    "MAX_WORKERS",
    "announce",
    "choose_device",
    "cores",
    "describe",
    "device_for",
    "in_order",
    "one_thread",
    "progress",
    "report",
    "seconds_for",
    "side_by_side",
    "stop_if_cancelled",
    "working_memory",
]
