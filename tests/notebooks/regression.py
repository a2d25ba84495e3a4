"""`regression.py FOLDER NOTEBOOK`: run nbval on a copy of a notebook, in a scratch folder.

nbval compares each cell's text with the committed output, with numbers masked, because processors round
differently. The numbers are checked by one more cell, which compares the notebook's `headline` with
`expected/<notebook>.yaml`. There, `[value, tolerance]` is a number; anything else must be equal.
"""

import subprocess
import sys
from pathlib import Path

import nbformat
import yaml

HERE = Path(__file__).resolve().parent


def mismatches(found, expected, place="headline"):
    if isinstance(expected, dict):
        assert expected, f"nothing is expected of {place}"
        for key, value in expected.items():
            try:
                yield from mismatches(found[key], value, f"{place}[{key!r}]")
            except LookupError:
                yield f"{place} has no {key!r}"
    elif isinstance(expected, list) and not isinstance(found, list):
        value, tolerance = map(float, expected)
        if not abs(found - value) <= tolerance:
            yield f"{place} is {found:.6g}, not {value:g} ± {tolerance:g}"
    elif found != expected:
        yield f"{place} is {found!r}, not {expected!r}"


def check(headline, name):
    expected = yaml.safe_load((HERE / "expected" / f"{name}.yaml").read_bytes())
    assert not (wrong := list(mismatches(headline, expected))), "\n".join(wrong)


def checking_cell(name, **options):
    code = f"import runpy\nrunpy.run_path({str(HERE / 'regression.py')!r})['check'](headline, {name!r})"
    return nbformat.v4.new_code_cell(code, **options)


def main(folder, source):
    notebook = nbformat.read(source, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells), f"{source} is not executed; run `make notebooks`"
    notebook.cells.append(checking_cell(source.stem, execution_count=len(cells) + 1))
    nbformat.write(notebook, scratch := folder / f".{source.name}")
    scratch.replace(folder / source.name)  # in one step, since the other notebooks read its parameters
    options = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", HERE / "sanitise.cfg", "-x", "-q"]
    return subprocess.call([sys.executable, "-m", "pytest", *options, source.name], cwd=folder)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
