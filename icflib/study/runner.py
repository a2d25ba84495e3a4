"""Run a study's notebooks with papermill."""

import json
import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from icflib.data.files import replacing
from icflib.data.locks import locked
from icflib.errors import InputError
from icflib.study import folders
from icflib.study.parameters import Study, declared
from icflib.study.report import write_report
from icflib.study.turns import Turns

SCRAP = f".*.{'[0-9a-f]' * 32}.part"  # what a run leaves if it is killed as it writes
NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}  # idle threads free their cores


def run(study: Study) -> Path:
    """Execute each notebook into the study's folder, and return the path of the report."""
    folder = Path(study.parameters.get("output_dir", "outputs"))
    try:
        folder = folder if "output_dir" in study.parameters else folders.claim(study)
        study = replace(study, parameters=study.parameters | {"output_dir": str(folder)})
        folder.mkdir(parents=True, exist_ok=True)
        busy = f"Another run is using {folder}. Wait for it, or choose another output_dir."
        with _stopping_on_sigterm(), locked(folder / ".run", busy):
            folders.refuse_overwriting(study, folder)
            print(f"Writing to {folder}", file=sys.stderr, flush=True)
            report = folder / "report.html"
            report.unlink(missing_ok=True)  # a failed run must not leave the last run's report standing
            for scrap in [*folder.glob(SCRAP), *(folder / "checkpoints").rglob(SCRAP)]:
                scrap.unlink(missing_ok=True)
            turns = Turns([*dict.fromkeys(study.notebooks)], overlap=not study.parameters.get("workers"))
            executed = turns.run(lambda notebook: execute(notebook, folder / notebook.name, study, turns))
            if earlier := set(folders.still_valid(study, folder)) - set(executed):
                executed = sorted({*earlier, *executed})
            for warning in write_report(study, executed, report):
                print(f"Warning: {warning}", file=sys.stderr)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    return report


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Unwind as for Ctrl-C, so that the kernel and its programs are interrupted and the lock is freed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def execute(notebook: Path, target: Path, study: Study, turns: Turns) -> Path:
    """Run one notebook with the parameters that it declares. A failure leaves the partial notebook."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    about = {
        "study": str(study.path),
        "notebook": str(notebook),
        "parameters": study.parameters,
        "planned": [int(path.name[:2]) for path in study.notebooks],
    }
    environment = {**NO_SPINNING, **os.environ, "ICFLIB_BATCH": "1", "ICFLIB_STUDY": json.dumps(about)}
    with tempfile.TemporaryDirectory() as scratch:

        class LocalKernelManager(AsyncKernelManager):
            """This very Python, reached through files: parallel runs would race for TCP ports."""

            def __init__(self, **options: Any) -> None:
                local = {"transport": "ipc", "ip": f"{scratch}/kernel"} if os.name == "posix" else {}
                super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **local, **options)
                self.shutdown_wait_time = 20.0  # seconds, in which a campaign records what has finished

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                # Shutting a kernel down interrupts it, which it may otherwise log as an error.
                options["extra_arguments"] = [*options.get("extra_arguments", []), "--log-level=CRITICAL"]
                await super().start_kernel(**options, env=environment)

        def publish() -> None:
            """A notebook whose turn never comes leaves the last run's copy alone."""
            if notebook in turns.started and draft.exists():
                with replacing(target) as copy:
                    shutil.copyfile(draft, copy)

        async def before_cell(cell: Any, cell_index: int) -> None:
            await turns.wait(notebook, cell)
            if cell.cell_type == "code":
                publish()

        draft = Path(scratch) / "draft.ipynb"
        source = _without_demos(notebook, Path(scratch)) if study.own_problem else notebook
        try:
            papermill.execute_notebook(
                *(str(path).replace("{", "{{").replace("}", "}}") for path in (source, draft)),
                {name: value for name, value in study.parameters.items() if name in declared(notebook)},
                kernel_name="python3",
                progress_bar=False,
                kernel_manager_class=LocalKernelManager,
                on_cell_start=before_cell,
            )
        except papermill.PapermillExecutionError as error:
            cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
            raise InputError(f"{notebook.stem} failed: {cause}\nThe partial notebook is {target}.") from None
        except DeadKernelError:
            raise InputError(
                f"{notebook.stem} failed: its kernel was killed, most often for lack of memory.\n"
                f"The partial notebook is {target}. Running again resumes from the checkpoints."
            ) from None
        finally:
            publish()
    return target


def _without_demos(notebook: Path, folder: Path) -> Path:
    """A copy without the cells tagged `demo`, which teach on made-up cases."""
    content = json.loads(notebook.read_bytes())
    content["cells"] = [cell for cell in content["cells"] if "demo" not in cell["metadata"].get("tags", ())]
    (folder / notebook.name).write_text(json.dumps(content), encoding="utf-8")
    return folder / notebook.name
