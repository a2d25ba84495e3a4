"""`refresh.py NOTEBOOK`: run it with no parameters, store its outputs, and say if its headline has moved."""

import base64
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from regression import checking_cell

from icflib.data.files import replacing

ROOT = Path(__file__).resolve().parents[2]

path = Path(sys.argv[1])
notebook = nbformat.read(path, as_version=4)
notebook.cells.append(checking_cell(path.stem, metadata={"tags": ["raises-exception"]}))
options = {"kernel_name": "python3", "record_timing": False, "extra_arguments": ["--log-level=ERROR"]}
NotebookClient(notebook, **options).execute(cwd=ROOT)
for output in notebook.cells.pop().outputs:
    print(f"`make test` will fail on expected/{path.stem}.yaml:\n{output.get('evalue', output)}")
with replacing(path) as scratch:
    nbformat.write(notebook, scratch)
if path.name.startswith("00"):  # its first figure is the README's
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    picture = next(data["image/png"] for data in shown if "image/png" in data)
    (ROOT / "docs" / "overview.png").write_bytes(base64.b64decode(picture))
