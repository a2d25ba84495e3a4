"""The parts from which `read`, `emulate`, `pretrain`, `adapt` and `Campaign` are built, and the analyses."""

from icflib.lazy import names_of

__getattr__, __dir__ = names_of(
    __name__, "data", "model", "surrogate", "emulator", "transfer", "analysis", "sampling"
)
