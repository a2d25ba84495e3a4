"""Add a format version: `python tests/formats/record.py` writes its files, and what users see in them.

The files go in the folder `<version>`, and the record in `<version>.json`. Both come from the code that
is released with that version, and neither is ever replaced. All the data is synthetic.
"""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import icflib
from icflib.data import files

HERE = Path(__file__).parent
TIME = np.linspace(0, 1, 8)
POINTS = {"a": [0.5, 3], "b": 10, "fixed": 7, "pulse": [1 + TIME / 2] * 2, "wall": ["Be", "CH"]}
SEEN = {  # the documented attributes; an object of one kind or version has only some
    "model": ["inputs", "outputs", "shifts", "validation", "outliers", "notes", "mse", "error"],
    "dataset": ["inputs", "outputs", "errors", "names", "units", "axes", "notes", "genuine", "same_units"],
    "campaign": ["pending", "failures", "runs"],
}


def opened(path):
    """A campaign puts lock files beside itself, so give this a copy of one."""
    kind = files.header(path)["kind"]
    if kind == "model":
        return kind, icflib.load(path, "cpu")
    return kind, icflib.read(path) if kind == "dataset" else icflib.Campaign(path)


def points(model):
    return {name: POINTS[name] for name in model.inputs}


def seen(path):
    """All that the docs promise of a file's contents, as JSON would hold it."""
    kind, stored = opened(path)
    found = {name: getattr(stored, name) for name in SEEN[kind] if hasattr(stored, name)}
    if kind == "campaign":
        found["data"] = {name: getattr(stored.data, name) for name in ("inputs", "outputs", "units")}
    if kind == "model":
        prediction = stored.predict(points(stored))
        found |= {"units": stored.scaling.units, "outside": prediction.outside}
        for name in stored.outputs:
            bands = *prediction.interval(name), *prediction.interval(name, 0.5, noise=False)
            rows = prediction.mean[name], prediction.std[name], *bands
            found[f"predicted {name}"] = [row.reshape(2, -1)[:, ::9] for row in rows]
        if hasattr(stored, "posterior"):
            found["posterior"] = stored.posterior.summary()
    return json.loads(json.dumps(found, default=lambda values: values.tolist()))


def runs(count, seed, gain=1.0, b=None):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-1, 1, count), 10 ** rng.uniform(0, 2, count) if b is None else np.full(count, b)
    pulse, wall = 1 + rng.random((count, 1)) * TIME, np.resize(["Be", "CH"], count)
    outputs = {
        "power": gain * b * np.exp(a) * pulse.mean(1) * np.where(wall == "Be", 1, 1.5),
        "trace": gain * np.sin(np.linspace(0, 3, 10) + a[:, None]),
        "picture": (2 + a[:, None, None]) * np.exp(-((TIME[:4, None] - a[:, None, None]) ** 2) - TIME[:3]),
    }
    inputs = {"a": a, "b": b, "fixed": np.full(count, 7.0), "pulse": pulse, "wall": wall}
    about = {"units": {"power": "W", "pulse axes": "ns"}, "axes": {"pulse": TIME}, "synthetic": True}
    return icflib.Dataset(inputs, outputs, **about)


def write(folder):
    from icflib.parts import CorrectedModel, Schedule, Size, Space, train_network

    sims, shots = runs(40, 0), runs(7, 1, 1.1, b=12.0)
    shots.outputs["power"][2] *= 1000  # an outlier
    shots.outputs["trace"][1] = np.nan
    recorded = {name: values for name, values in shots.inputs.items() if name != "b"}
    about = {"names": list("ABCDEFG"), "notes": ["synthetic"], "genuine": ["trace"], "same_units": ["a"]}
    shots = replace(shots, inputs=recorded, errors={"power": shots.outputs["power"] / 50}, **about)
    shots.save(folder / "dataset.h5")

    def pictured(data):
        """A calibration's file grows quickly with its inputs and outputs."""
        return icflib.Dataset({"a": data.inputs["a"]}, {"picture": data.outputs["picture"][:, :2, :2]})

    tiny = {"size": Size(4, 1, 4, 1), "epochs": 2, "gammas": [1], "device": "cpu"}
    surrogate = icflib.pretrain(sims, **tiny)
    emulator = icflib.emulate(replace(sims, outputs={"power": sims.outputs["power"]}), effort=0.25)
    grid = {"alphas": 1, "layers": 2, "losses": "L2", "rates": 1e-3, "epochs": 2}
    simple = icflib.Dataset({k: sims.inputs[k] for k in "ab"}, {"trace": sims.outputs["trace"]})
    space = Space({"a": (-1, 1), "b": (1, 100)}, ["b"])
    power = replace(shots, outputs={"power": shots.outputs["power"]}, genuine=())
    models = {
        "surrogate": surrogate,
        "graph": icflib.adapt(surrogate, shots[:2], "graph", grid=grid),
        "auto": icflib.adapt(icflib.pretrain(pictured(sims), **tiny), pictured(shots[:2]), validate=False),
        "adapted_emulator": icflib.adapt(emulator, power, unmeasured={"b": (15, 5)}),
        "emulator": icflib.emulate(sims[:20], effort=0.1),
        "corrected": CorrectedModel(surrogate, runs(3, 2)),
        "network": train_network(space, simple[:30], simple[30:], Schedule(steps=5)).model,
    }
    for name, model in models.items():
        model.save(folder / f"{name}.h5")

    with tempfile.TemporaryDirectory() as scratch:
        bounds = {"a": (-1, 1), "b": (1, 100), "beams": range(1, 9), "wall": ["Be", "CH"]}
        campaign = icflib.Campaign(Path(scratch, "campaign.h5"), bounds, ["b"], units={"power": "W"})
        campaign.run(lambda p: {"power": p["b"] * np.exp(p["a"]), "trace": p["beams"] * TIME}, 8)
        failed, misshapen, *_ = campaign.ask(4).ids
        campaign.tell(ids=failed, failed="node lost")
        campaign.tell(ids=misshapen, outputs={"power": 1.0, "trace": TIME[:3]})
        campaign.withdraw(ids=1, reason="wrong deck")
        shutil.copy(campaign.store.path, folder)


if __name__ == "__main__":
    folder = HERE / str(files.FORMAT_VERSION)
    if not folder.exists():
        folder.mkdir()
        write(folder)
    with tempfile.TemporaryDirectory() as scratch:
        record = {path.stem: seen(shutil.copy(path, scratch)) for path in sorted(folder.glob("*.h5"))}
    with open(folder.with_suffix(".json"), "x", encoding="utf-8") as file:
        lines = (f"{json.dumps(name)}: {json.dumps(contents)}" for name, contents in record.items())
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
