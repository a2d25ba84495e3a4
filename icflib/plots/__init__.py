"""One function for each figure, in one style. Each is offered here by name, as in `plots.parity`."""

from icflib.lazy import names_of

__getattr__, __dir__ = names_of(__name__, "plots")
