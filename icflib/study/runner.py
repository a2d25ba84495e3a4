"""Run a study's notebooks with papermill."""

from __future__ import annotations

import json
import logging
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import papermill
from filelock import FileLock, Timeout
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from icflib.errors import InputError
from icflib.study.parameters import Study, declared
from icflib.study.report import write_report


def run(study: Study) -> Path:
    """Execute each notebook into the study's folder, and return the path of the report."""
    folder = Path(study.parameters["output_dir"])
    if any(notebook.parent.resolve() == folder for notebook in study.notebooks):
        raise InputError(f"output_dir is {folder}, where the notebooks are; choose a folder of its own.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock", timeout=0):
            report = folder / "report.html"
            report.unlink(missing_ok=True)  # a failed run must not leave the last run's report standing
            for scrap in folder.rglob(".*.part"):  # left by a run that was killed as it wrote
                scrap.unlink(missing_ok=True)
            executed = [
                execute(notebook, folder / notebook.name, study.parameters) for notebook in study.notebooks
            ]
            write_report(study.name, executed, report)
    except Timeout:
        raise InputError(
            f"Another run is using {folder}. Wait for it, or choose another output_dir."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    return report


def execute(notebook: Path, target: Path, parameters: dict[str, Any]) -> Path:
    """Run one notebook with the parameters that it declares. A failure leaves the partial notebook."""
    print(f"Running {notebook.stem}", file=sys.stderr, flush=True)
    start = time.monotonic()
    logging.getLogger("papermill").setLevel(logging.ERROR)
    study = json.dumps({"notebook": str(notebook), "parameters": parameters})
    with tempfile.TemporaryDirectory() as sockets:

        class Kernel(AsyncKernelManager):
            """This very Python, reached through files: parallel runs would race for TCP ports."""

            def __init__(self, **options: Any) -> None:
                local = {"transport": "ipc", "ip": f"{sockets}/kernel"} if os.name == "posix" else {}
                super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **local, **options)

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                # Shutting a kernel down interrupts it, which it may otherwise log as an error.
                options["extra_arguments"] = [*options.get("extra_arguments", []), "--log-level=CRITICAL"]
                await super().start_kernel(
                    **options, env={**os.environ, "ICFLIB_BATCH": "1", "ICFLIB_STUDY": study}
                )

        try:
            papermill.execute_notebook(
                *(str(path).replace("{", "{{").replace("}", "}}") for path in (notebook, target)),
                {name: value for name, value in parameters.items() if name in declared(notebook)},
                kernel_name="python3",
                progress_bar=False,
                kernel_manager_class=Kernel,
            )
        except papermill.PapermillExecutionError as error:
            cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
            raise InputError(f"{notebook.stem} failed: {cause}\nThe partial notebook is {target}.") from None
        except DeadKernelError:
            raise InputError(
                f"{notebook.stem} failed: its kernel was killed, most often for lack of memory.\n"
                f"The partial notebook is {target}. Running again resumes from the checkpoints."
            ) from None
    print(f"  done in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    return target
