"""Run the notebooks with no parameters and store their outputs. Arguments, if any, are their numbers."""

import base64
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[2]
os.environ.update(CUDA_VISIBLE_DEVICES="", TQDM_DISABLE="1")

for path in sorted(ROOT.glob("notebooks/[0-9][0-9]_*.ipynb")):
    if not sys.argv[1:] or int(path.name[:2]) in map(int, sys.argv[1:]):
        print("Running", path.stem, flush=True)
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(notebook, kernel_name="python3", record_timing=False).execute(cwd=ROOT)
        nbformat.write(notebook, path)
        if path.name.startswith("00"):  # its first figure is the README's
            shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
            picture = next(data["image/png"] for data in shown if "image/png" in data)
            (ROOT / "docs" / "overview.png").write_bytes(base64.b64decode(picture))
