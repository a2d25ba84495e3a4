"""Claims, baselines, peers and benchmarks, which only notebooks and tests use."""

from icflib.lazy import names_of

__getattr__, __dir__ = names_of(__name__, "evaluation")
