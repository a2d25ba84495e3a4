"""Study files, their runner and the command line. Notebooks take `Stage`, `say` and `table` from here."""

from icflib.lazy import names_of

__getattr__, __dir__ = names_of(__name__, "study")
