import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest

import icflib
from icflib.data import files, provenance
from icflib.data.checkpoints import Checkpoint


@pytest.mark.parametrize("options", [{"mode": "r"}, {"mode": "r+"}, {"mode": "r", "locking": False}])
def test_a_file_that_the_user_has_open_is_read_and_left_open(tmp_path, options):
    files.write(path := tmp_path / "a.h5", "tree", {"x": np.arange(3)})
    with h5py.File(path, **options) as theirs, h5py.File("memory", "w", "core", backing_store=False):
        array = theirs["arrays/0"]
        assert files.load(path, "tree")["x"].tolist() == array[...].tolist() == [0, 1, 2]
        files.write(path, "tree", {"x": np.arange(2)})
        assert files.load(path, "tree")["x"].tolist() == [0, 1] and len(theirs["arrays/0"]) == 3


def test_a_file_that_another_program_is_writing_is_not_called_damaged(tmp_path):
    code = "import h5py; f = h5py.File('a.h5', 'w', libver='latest'); f.flush(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(icflib.InputError, match="open for writing in another program"):
            files.header(tmp_path / "a.h5")
        writer.communicate(b"\n")


def test_a_copy_that_ends_in_zeros_is_refused_wherever_it_stopped(tmp_path):
    files.write(tmp_path / "a.h5", "tree", {str(k): np.arange(1.0, 50) for k in range(12)})
    whole = (tmp_path / "a.h5").read_bytes()
    for end in range(0, len(whole.rstrip(b"\0")) - 1, 97):
        (tmp_path / "b.h5").write_bytes(whole[:end].ljust(len(whole), b"\0"))
        with pytest.raises(icflib.InputError, match="b.h5"):
            files.load(tmp_path / "b.h5", "tree")


def test_only_a_change_to_statements_changes_the_hash_of_code(tmp_path):
    texts = [
        "def f(x):\n  return 2*x",
        '"""A."""\ndef f(x):  # b\n    "C."\n    return (2 * x)',
        "def f(x): return x",
    ]
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.py").write_text(text)
    first, reworded, edited = (provenance._statements(tmp_path / f"{index}.py") for index in range(3))
    assert first == reworded != edited


def test_a_checkpoint_depends_on_the_code_that_computes_and_not_on_plots(tmp_path, monkeypatch):
    import icflib.plots.style  # noqa: F401

    Checkpoint(tmp_path, "a", "job").save(1)
    real = provenance._statements
    for edited, kept in {"style.py": 1, "files.py": None}.items():
        monkeypatch.setattr(provenance, "_statements", lambda p, e=edited: "" if p.name == e else real(p))
        assert Checkpoint(tmp_path, "a", "job").load() == kept


def test_synthetic_simulations_hash_the_same_whatever_the_last_digits(toy):
    sims, rng = toy(300), np.random.default_rng(0)
    sims.outputs["picture"] = sims.outputs["picture"].astype(np.float32)

    def digest(synthetic=True, **outputs):
        return provenance.simulations_digest(
            replace(sims, outputs=sims.outputs | outputs, synthetic=synthetic)
        )

    rounded = {
        k: v + rng.integers(-4, 5, v.shape).astype(v.dtype) * np.spacing(v) for k, v in sims.outputs.items()
    }
    assert digest(**rounded) == digest() and digest(False, **rounded) != digest(False)
    level = sims.outputs["level"]
    for other in level[::-1], 10 * level, level + 1e-3 * (np.arange(300) == 7), np.r_[np.nan, level[1:]]:
        assert digest(level=other) != digest()
    assert digest(picture=sims.outputs["picture"] * np.float32(1.01)) != digest()
