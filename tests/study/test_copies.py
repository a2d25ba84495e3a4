import subprocess
import sys

import nbformat
import pytest

import icflib
from icflib.study.cli import main
from icflib.study.parameters import Study, bundled

OLD_IMPORTS = "from icflib.transfer.sweep import sweep\nfrom icflib.study.stage import Stage"


@pytest.mark.parametrize("place", ["notebooks", "."])
def test_an_old_copy_is_refused_with_a_step_that_upgrades_it_and_keeps_it(tmp_path, place):
    cells = [nbformat.v4.new_code_cell(OLD_IMPORTS), nbformat.v4.new_code_cell("seed: int = 0")]
    cells[1].metadata.tags = ["parameters"]
    (old := tmp_path / place / "03_finetuning_sweep.ipynb").parent.mkdir(exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=cells), old)
    (study := tmp_path / "study.yaml").write_text("notebooks: [3]\nsweep_splits: 2")
    with pytest.raises(icflib.InputError, match="older `icflib init`") as caught:
        Study.read(study)
    assert f"`icflib init --upgrade {tmp_path}`" in str(caught.value)
    text = old.read_text()
    assert main(["init", "--upgrade", str(tmp_path)]) == main(["init", "--upgrade", str(tmp_path)]) == 0
    assert Study.read(study).notebooks[0].read_bytes() == (bundled() / "notebooks" / old.name).read_bytes()
    assert [path.read_text() for path in tmp_path.rglob("*.old*")] == [text]


def test_an_old_copy_says_so_in_a_kernel_before_its_imports_fail():
    shell = "from IPython import InteractiveShell as Shell; import sys"
    code = f"{shell}\nfor cell in sys.argv[1:]: Shell.instance().run_cell(cell, store_history=True)"
    cells = [OLD_IMPORTS, "import icflib; print('imported')"]
    shown = subprocess.check_output([sys.executable, "-c", code, *cells], text=True)
    assert "icflib init --upgrade" in shown and "imported" in shown and "ModuleNotFound" not in shown
