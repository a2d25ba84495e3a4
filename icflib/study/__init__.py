"""Study files, their runner and the command line. Notebooks take `Stage`, `say` and the like from here."""

from icflib.lazy import names_of

__getattr__, __dir__ = names_of(__name__, "study")
