"""The time from a study file of a user's own tables to its report."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from icflib.data.dataset import Dataset
from icflib.physics import gaps, implosion


def write_own_study(folder: Path, simulations: int = 5000, shots: int = 10, outputs: int = 10) -> Path:
    """Synthetic implosions as two CSV files of nine inputs and some scalars, and a study file for them."""
    sims, measured = implosion.simulations(simulations), gaps.experiments("campaign", shots, 1)[0]
    scalars = [name for name, values in sims.outputs.items() if values.ndim == 1][-outputs:]

    def write(name: str, data: Dataset) -> None:
        import pandas as pd

        bars = {f"{key} std": data.errors[key] for key in scalars if key in data.errors}
        table = data.inputs | {key: data.outputs[key] for key in scalars} | bars
        pd.DataFrame(table).to_csv(folder / name, index=False)

    write("sims.csv", sims)
    write("shots.csv", measured)
    lines = [
        "simulations: sims.csv",
        "experiments: shots.csv",
        f"inputs: {[*sims.inputs]}",
        f"outputs: {scalars}",
    ]
    (study := folder / "synthetic.yaml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return study


def seconds_to_report(simulations: int = 5000, shots: int = 10, outputs: int = 10) -> float:
    """The wall time of `icflib run` on that study in an empty folder, with kernel starts and imports."""
    with tempfile.TemporaryDirectory() as folder:
        study = write_own_study(Path(folder), simulations, shots, outputs)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "icflib", "run", study], cwd=folder, check=True)
        return time.perf_counter() - start
