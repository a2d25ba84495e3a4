"""Run the checks side by side, with one job on each core.

python tests/run.py test [NUMBER ...]       everything, or nbval on these notebooks and those that they read
python tests/run.py check                   ruff, mypy and the tests that are not marked slow
python tests/run.py lint                    ruff and mypy
python tests/run.py notebooks [NUMBER ...]  store new outputs in the notebooks, and check their headlines
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from icflib.study.parameters import MADE_BY

ROOT = Path(__file__).resolve().parents[1]
CORES = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
QUIET_CPU = {"CUDA_VISIBLE_DEVICES": "", "TQDM_DISABLE": "1"}  # stored outputs are those of a CPU
TIMED = 11  # the notebook whose stored times need an idle machine


@dataclass
class Job:
    """Python's `arguments`, to run once the jobs that it `needs` have passed."""

    arguments: list
    needs: set = field(default_factory=set)
    environment: dict = field(default_factory=ONE_THREAD.copy)
    alone: bool = False

    def run(self):
        """Returns whether it passed, its output and its seconds."""
        start, command = time.monotonic(), [sys.executable, *self.arguments]
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
        done = subprocess.run(command, cwd=ROOT, env=os.environ | self.environment, **merged)
        return done.returncode == 0, done.stdout.strip(), time.monotonic() - start


def run_all(jobs, cores=CORES):
    """Give each free core the first job that is ready. Returns whether all passed."""
    waiting, running, passed, counts = dict(jobs), {}, set(), Counter()
    with ThreadPoolExecutor(cores) as pool:
        while True:
            for name, job in list(waiting.items()):
                crowded = any(job.alone or jobs[other].alone for other in running.values())
                if len(running) < cores and job.needs <= passed and not crowded:
                    running[pool.submit(waiting.pop(name).run)] = name
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, (ok, output, seconds) = running.pop(future), future.result()
                print(f"{name}: {'ok' if ok else 'FAILED'} in {seconds:.0f} s\n{output}\n", flush=True)
                passed |= {name} if ok else set()
                for count, outcome in re.findall(
                    r"(\d+) (passed|failed|skipped)", output.rpartition("\n")[2]
                ):
                    counts[outcome] += int(count)
    if failed := [name for name in jobs if name not in passed and name not in waiting]:
        print(f"FAILED: {', '.join(failed)}. Not run because of that: {', '.join(waiting) or 'nothing'}.")
    if counts:
        print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return len(passed) == len(jobs)


def lint_jobs():
    return {line: Job(["-m", *line.split()]) for line in ("ruff check .", "ruff format --check .", "mypy")}


def pytest_jobs(count, *options):
    """The test files, dealt out like cards."""
    files = sorted(path.relative_to(ROOT) for path in ROOT.glob("tests/**/test_*.py"))
    command = ["-m", "pytest", "-q", "--durations=3", *options]
    return {f"pytest {n + 1} of {count}": Job([*command, *files[n::count]]) for n in range(count)}


def notebook_jobs(numbers, *script, with_sources):
    """A notebook waits for those whose results it reads. The chain of those goes first."""
    paths = {int(path.name[:2]): path for path in sorted(ROOT.glob("notebooks/[0-9][0-9]_*.ipynb"))}
    if unknown := set(numbers) - paths.keys():
        sys.exit(f"There is no notebook {min(unknown)}.")
    needs, chosen = {}, set(numbers or paths)
    for number, path in reversed(paths.items()):
        read = re.findall(r'stage\.(?:load|has|path)\(\\"(\w+)', path.read_text(encoding="utf-8"))
        needs[number] = {MADE_BY[name] for name in read if MADE_BY.get(name, number) < number}
        if with_sources and number in chosen:
            chosen |= needs[number]
    awaited = set().union(*needs.values())
    return {
        paths[n].stem: Job(
            [*script, paths[n]], {paths[m].stem for m in needs[n] & chosen}, ONE_THREAD | QUIET_CPU
        )
        for n in sorted(chosen, key=lambda n: (n not in awaited, n))
    }


def main(task, numbers, folder):
    jobs = lint_jobs()
    if task == "check":
        jobs = pytest_jobs(CORES, "-m", "not slow") | jobs
    elif task == "test":
        notebooks = notebook_jobs(numbers, "tests/notebooks/regression.py", folder, with_sources=True)
        jobs = notebooks if numbers else jobs | notebooks | pytest_jobs(3 * CORES)
    elif task == "notebooks":
        jobs = notebook_jobs(numbers, "tests/notebooks/refresh.py", with_sources=False)
        for name in list(jobs):
            if timed := int(name[:2]) == TIMED:
                jobs[name] = jobs.pop(name)  # last
                jobs[name].alone = True
            if timed or numbers:  # a few notebooks cannot fill the cores
                jobs[name].environment = QUIET_CPU | {"OMP_WAIT_POLICY": "PASSIVE"}
    elif task != "lint":
        sys.exit(__doc__)
    return run_all(jobs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        sys.exit(not main("".join(sys.argv[1:2]), [int(number) for number in sys.argv[2:]], empty))
