"""The options of `read`, as a study file gives them. docs/your-data.md describes each."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StrictInt, ValidationError

from icflib.errors import InputError

NUMBER_FIRST = Field(union_mode="left_to_right")  # YAML hands over 1e-3 as text


class Place(BaseModel):
    """Where a quantity is in a file, and how its rows are laid out."""

    model_config = ConfigDict(extra="forbid")
    dataset: str
    column: StrictInt | None = None
    shape: list[PositiveInt] | None = None
    channels: Literal["first", "last"] = "first"


class Options(BaseModel):
    """Everything that `read` accepts besides the path and `like`."""

    model_config = ConfigDict(extra="forbid")
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    rename: dict[str, Place | str | None] = {}
    units: dict[str, str] = {}
    same_units: list[str] = []
    errors: dict[str, Annotated[float | str, NUMBER_FIRST]] = {}
    names: str | Literal[False] | None = None
    arrays: Path | None = None
    arrays_in_order: bool = False
    axes: dict[str, list[list[float] | str] | str] = {}
    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    missing: list[Annotated[float | str, NUMBER_FIRST]] = []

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

    def place(self, name: str) -> Place | None:
        """Where to look for `name`; None if it is declared not measured."""
        place = self.rename.get(name, name)
        place = Place(dataset=place) if isinstance(place, str) else place
        return place and place.model_copy(update={"dataset": place.dataset.removeprefix("/")})
