"""The options of `read`, as a study file gives them. docs/your-data.md describes each."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StrictInt, ValidationError, field_validator

from icflib.errors import InputError, some

NumberFirst = Annotated[float | str, Field(union_mode="left_to_right")]  # YAML hands over 1e-3 as text
Header = Literal[False] | Annotated[StrictInt, Field(gt=0)] | list[str]  # none, its line, or the names


class Place(BaseModel):
    """Where a quantity is in a file, and how its rows are laid out."""

    model_config = ConfigDict(extra="forbid")
    dataset: str | list[str]  # a list has the columns of a signal
    column: StrictInt | None = None
    shape: list[PositiveInt] | None = None
    channels: Literal["first", "last"] = "first"

    @property
    def datasets(self) -> list[str]:
        return [
            x.removeprefix("/") for x in ([self.dataset] if isinstance(self.dataset, str) else self.dataset)
        ]


class Options(BaseModel):
    """Everything that `read` accepts besides the path, the names and `like`."""

    model_config = ConfigDict(extra="forbid")
    rename: dict[str, Place | str | Annotated[list[str], Field(min_length=1)] | None] = {}
    units: dict[str, str] = {}
    same_units: list[str] = []
    errors: dict[str, NumberFirst | list[str] | None] = {}
    categories: list[str] = []
    genuine: list[str] = []
    names: str | Literal[False] | None = None
    arrays: list[Path] = []
    arrays_in_order: bool = False
    axes: dict[str, list[list[float] | str] | str] = {}
    grid: bool | None = None
    header: Header | dict[str, Header] | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    missing: list[NumberFirst] = []

    @field_validator("arrays", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | Path) else given

    @field_validator("axes", mode="before")
    @classmethod
    def _one_axis(cls, given: Any) -> Any:
        """A signal's coordinates need no second pair of brackets."""

        def nested(own: Any) -> Any:
            flat = (
                hasattr(own, "__len__")
                and len(own)
                and all(hasattr(x, "__float__") and not getattr(x, "shape", ()) for x in own)
            )
            return [own] if flat else own

        return {name: nested(own) for name, own in given.items()} if isinstance(given, dict) else given

    @classmethod
    def checked(cls, path: Path, given: dict[str, Any]) -> Options:
        """Validate `given`, in which None stands for the default."""
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            raise InputError(f"{path}: there is no option {unknown[0]!r}. Use {', '.join(cls.model_fields)}.")
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            fault = max(error.errors(), key=lambda entry: len(entry["loc"]))
            where = ".".join(str(part) for part in fault["loc"] if part not in ("Place", "str"))
            raise InputError(f"{path}: option `{where}` is {fault['input']!r}: {fault['msg']}.") from None

    def for_names(self, path: Path, names: Collection[str]) -> Options:
        """Check that the options speak only of these names, and spell out those given with a `*`."""
        spelt: dict[str, Any] = {}
        for option in ("rename", "units", "same_units", "errors", "categories", "genuine", "axes"):
            given = getattr(self, option)
            found: dict[str, Any] = {}
            axes = [f"{name} axes" for name in names] * ("units" in option)
            for entry in sorted(given, key=lambda entry: entry in names or entry in axes):
                patterned = [
                    x for x in names if option != "rename" and "*" in entry and fnmatchcase(x, entry)
                ]
                if not (own := [entry] if entry in names or entry in axes else patterned):
                    raise InputError(
                        f"{path}: `{option}` has {entry!r}, which is none of {some(list(names))}."
                    )
                found |= dict.fromkeys(own, given[entry] if isinstance(given, dict) else None)
            spelt[option] = type(given)(found)
        return self.model_copy(update=spelt)

    def place(self, name: str) -> Place | None:
        """Where to look for `name`; None if it is declared not measured."""
        place = self.rename.get(name, name)
        return Place(dataset=place) if isinstance(place, str | list) else place

    def for_table(self, path: Path, main: bool) -> dict[str, Any]:
        """The keywords of `Table`. A `header` that is not given by file is that of the `main` one."""
        header = (
            self.header.get(path.name) if isinstance(self.header, dict) else self.header if main else None
        )
        words = [entry for entry in self.missing if isinstance(entry, str)]
        own = {
            "header": [] if header is False else header,
            "missing": words,
            "sheet": self.sheet if main else None,
        }
        return own | self.model_dump(include={"encoding", "decimal"})
