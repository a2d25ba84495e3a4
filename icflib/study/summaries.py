"""The summaries of the full-size studies, which come with the package."""

import json
from typing import Any

from icflib.study.parameters import bundled


def summary(study: str, start: str = "") -> Any:
    """The last JSON file of `outputs/<study>/` whose name has this start, such as a notebook's number."""
    return json.loads(max((bundled() / "outputs" / study).glob(f"{start}*.json")).read_bytes())
