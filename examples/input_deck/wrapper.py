"""Emulate an executable that reads an input deck: `python wrapper.py [BUDGET]`. Kill it and it resumes.

To use your own code, change COMMAND, deck.template, FILES, BOUNDS and the line that reads its output.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template

import numpy as np

HERE = Path(__file__).resolve().parent
COMMAND = [sys.executable, str(HERE / "slab.py"), "deck"]
FILES = [HERE / "slab.py", HERE / "deck.template"]  # the campaign notices an edit to these
BOUNDS = {"temperature": (0.5, 3.0), "density": (0.1, 10.0), "thickness": (5.0, 50.0)}


def simulate(point):
    """One run, in a folder of its own. Whatever this raises is recorded as the run's reason for failing."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "deck").write_text(Template((HERE / "deck.template").read_text()).substitute(point))
        process = subprocess.run(COMMAND, cwd=folder, capture_output=True, text=True, errors="replace")
        if process.returncode:
            raise RuntimeError(f"exit status {process.returncode}: {process.stderr[-300:].strip()}")
        return {"spectrum": np.loadtxt(Path(folder, "spectrum.txt"))[:, 1]}


def allowed(point):
    """Leave out areal densities that the experiment cannot reach."""
    return point["density"] * point["thickness"] < 300


def main(budget=80):
    import icflib

    campaign = icflib.Campaign("slab.h5", BOUNDS, ["density"], log_outputs=["spectrum"], constraint=allowed)
    with ThreadPoolExecutor(2) as executor:
        campaign.run(simulate, budget, executor=executor, time_limit=60, depends_on=FILES)
    emulator = campaign.fit()
    emulator.save("slab-emulator.h5")
    print(campaign, emulator, *{reason for _, reason in campaign.failures}, sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
