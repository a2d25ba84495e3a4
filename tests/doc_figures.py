"""The measured figures in README.md and docs/, from the committed summaries.

`python tests/doc_figures.py` rewrites the text between `<!-- NAME -->` and `<!-- end -->` in each page with
what the function NAME here returns. `test_docs.py` checks that nothing would change.
"""

import json
import re
from pathlib import Path

import numpy as np
from scipy.stats import sem

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?<=<!-- )(?!end )(\w+) -->\n.*?(?=<!-- end -->)", re.DOTALL)
CONTROLS = ["no adaptation", "constant offset", "shots alone", "residual GP"]
PAPER, KRIGING = "the paper's method", "SMT's kriging"
BLIND = ("release", "detector", "timing", "batches")


def stored(study, start=""):
    return json.loads(max((ROOT / "outputs" / study).glob(f"{start}*.json")).read_bytes())


def number(value, digits=2):
    return re.sub(r"e-0", "e-", f"{float(f'{value:.{digits}g}'):,g}")


def spanned(own):
    return f"{number(own['ratio'])} ({number(own['low'])} to {number(own['high'])})"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def errors(means):
    """The least is bold, and one that was not run is blank."""
    least = min(value for value in means if value is not None)
    return ["" if e is None else f"**{number(e, 3)}**" if e == least else number(e, 3) for e in means]


def _tasks(count, methods):
    rows = []
    for task, own in stored("tasks")["tasks"][count].items():
        means = [np.nanmean(own[m]["error"]) if m in own else None for m in [*methods, "icflib"]]
        spread = np.std(own["icflib"]["error"], ddof=1) / len(own["icflib"]["error"]) ** 0.5
        rows.append([task, *errors(means), number(spread, 1), f"{np.mean(own['icflib']['held']):.0%}"])
    return table([count, *methods, "icflib", "its standard error", "in its 90%"], rows)


def tasks_nine():
    return _tasks("9 shots", [*CONTROLS, PAPER, KRIGING])


def tasks_three():
    return _tasks("3 shots", CONTROLS)


def task_ratios():
    def cell(own):
        return f"{spanned(own)}; lower on {own['wins']} of {own['tasks']}" if own else ""

    found = stored("tasks")
    rows = [[m, *(cell(own.get(m)) for own in found["ratios"].values())] for m in [PAPER, KRIGING, *CONTROLS]]
    rows.append(
        ["share in our 90% intervals", *(f"{np.mean([*h.values()]):.0%}" for h in found["held"].values())]
    )
    return table(["our error over that of", *found["ratios"]], rows)


def _gaps(kind):
    rows, methods = [], [*CONTROLS, "auto"]
    for gap, kinds in stored("calibration", "09")["series"].items():
        own = kinds[kind]
        row = [gap + " (blind)" * (gap in BLIND), len(own["errors"]["auto"])]
        row += [*errors([np.mean(own["errors"][m]) for m in methods]), f"{own['coverage'][3]:.0%}"]
        rows.append(row + [spanned(own["ratios"]["graph"])] if kind == "scalars" else row)
    last = ["ours over the paper's"] * (kind == "scalars")
    return table([kind, "series", *CONTROLS, "icflib", "in its 90%", *last], rows)


def gaps_scalars():
    return _gaps("scalars")


def gaps_images():
    return _gaps("images")


def levels():
    found = stored("calibration", "09")["levels"]
    rows = [[path, number(own["error"]), f"{own['held']:.0%}"] for path, own in found["paths"].items()]
    summary = f"With the middle level, the error is {spanned(found['ratio'])} times that without it."
    return table(["path", "error", "in the 90% interval"], rows) + "\n\n" + summary


def posteriors():
    found = stored("calibration", "09")["posteriors"]
    rows = [[case, f"{own['held']:.1%}", f"{own['width']:.0%}"] for case, own in found.items()]
    return table(["discrepancy", "90% intervals that held", "their width, over the simulated range"], rows)


def _spectra():
    return {name: stored(name.lower()) for name in ("XRTS", "XES")}


def sampling():
    rows = []
    for name, found in _spectra().items():
        for own in found["rows"]:
            if own["emulator"] == "paper" or own["runs"] == found["budget"] // 2:
                seeds = f" ({own['best']:.1e} to {own['worst']:.1e})" * (own["seeds"] > 1)
                error = f"{own['mse']:.1e}{seeds}".replace("e-0", "e-")
                row = [
                    name,
                    own["emulator"],
                    own["points"].replace("sobol", "Sobol"),
                    f"{own['runs']:,}",
                    error,
                ]
                estimate = number(own["estimate"] / own["mse"]) if own["estimate"] else ""
                rows.append([*row, f"{own['coverage']:.0%}", estimate])
    return table(["", "emulator", "points", "runs", "MSE", "in its 90%", "estimated over true MSE"], rows)


def sampling_claims():
    keys = {
        "the paper's network: MSE on 7,000 random runs over its chosen ones": "paper_gain_over_reference",
        "the same, on as many random runs as it chose": "paper_gain_over_random",
        "the paper's method's MSE, over the default's from half the runs": "gain_over_paper",
        "the default's MSE on Sobol points, over that on its chosen ones": "gain_over_sobol",
    }
    rows = [[text, *(number(own[key]) for own in _spectra().values())] for text, key in keys.items()]
    return table(["ratio", *_spectra()], rows)


def aim():
    found = stored("aim")["gaps"]["parameter"]
    rows = [
        [arm, number(own["mean_error"]), number(own["mean_emulator"]), f"{own['emulator_share']:.0%}"]
        for arm, own in found["arms"].items()
    ]
    verdict = (
        f"The aimed 200 runs have {spanned(found['aimed_over_control']['error'])} times the error of the 600."
    )
    return table(["runs", "error", "the emulator's own", "its share"], rows) + "\n\n" + verdict


def claims():
    rows = []
    for own in stored("claims")["claims"]:
        paper = "" if own["paper"] is None else number(own["paper"])
        row = [own["claim"], own["experiment"], own["on"], paper, spanned(own), number(own["p"], 1)]
        rows.append([*row, "**fails**" if own["verdict"] == "fails" else own["verdict"]])
    return table(["claim", "experiment", "on", "paper's ratio", "ours", "p", "verdict"], rows)


def odds():
    found, rows = stored("design", "odds")["summary"], []
    for name, own in found.items():
        if isinstance(own, dict):
            bins = [f"{a:.0%} → {b:.0%}" for a, b in zip(own["stated"], own["observed"])]
            rows.append([name, *bins, f"{own['brier']:.3f}"])
    return table(["stated → observed", *(f"bin {k}" for k in range(1, 6)), "Brier score"], rows)


def design_problems():
    rows = []
    for way, own in list(stored("design", "problems")["summary"].items())[1:]:
        row = [way, own["problems"], own["limits hold"], own["limits hold, with 90% of the gain"]]
        seconds = "{:.1f} ({:.1f})".format(*own["CPU seconds: median, greatest"])
        rows.append([*row, f"{own['gain: least, quartiles, greatest'][2]:.0%}", seconds])
    header = ["design", "problems", "limits hold", "and 90% of the gain", "median gain", "CPU seconds (most)"]
    return table(header, rows)


def searches():
    shares = {
        name: np.array([row["share"] for row in stored("design", study)["rows"]])
        for name, study in [("`best_shot` with checks", "loop"), ("BoTorch", "botorch")]
    }
    counts = range(10, 61, 10)
    rows = [
        [name, *(f"{x.mean():.0%} ± {sem(x):.0%}" for x in own.T[9::10]), *[""] * (6 - len(own.T) // 10)]
        for name, own in shares.items()
    ]
    return table(["runs", *counts], rows)


def informative():
    found = stored("design", "informative")["summary"]
    return f"Chosen shots give {spanned(found)} times random ones' error, and win in {found['wins']} series."


def speed():
    found = stored("benchmarks", "11")
    ratios, sweep, predict = found["ratios"], found["sweep"], found["predict"]
    plain, steps = sum(own["plain seconds"] for own in found["pretrain"].values()), found["steps"]["quick"]
    pairs = {
        f"the sweep, {sweep['settings']:,} settings [s]": (sweep["seconds"], sweep["plain seconds"], 40),
        "one step of it [ms]": (steps["ms"], steps["plain ms"], 8),
        "pretraining both networks [s]": (plain / ratios["pretrain_vs_plain"], plain, 2),
        "100,000 predictions [s]": (predict["seconds"], predict["plain seconds"], 2),
    }
    rows = [
        [name, number(ours, 3), number(theirs, 3), number(theirs / ours), f"{goal}" + ", **missed**" * missed]
        for name, (ours, theirs, goal) in pairs.items()
        for missed in [theirs < goal * ours]
    ]
    study = found["study"]
    lines = [
        f"- `make run` takes {study['seconds']:.0f} s and {study['GB']:.1f} GB.",
        f"- At the `paper` size the sweep's products reach {ratios['sweep_share_of_gemm']:.0%} of the rate "
        "of one large product; the goal is 60%.",
        f"- Training from disk runs at {ratios['streamed_vs_memory']:.0%} of the speed from memory.",
    ]
    return table(["", "ours", "plain PyTorch", "ratio", "goal"], rows) + "\n\n" + "\n".join(lines)


def shapes():
    found = stored("benchmarks", "11")["shapes"]
    rows = [[name, *map(number, own.values())] for name, own in found.items()]
    return table(["shape", *found["no image"]], rows)


def interfaces():
    found, rows, ways = stored("benchmarks", "11"), [], ["Python", "papermill", "command"]
    for name, busy in found["busy"].items():
        sizes = [own for key, own in found["interfaces"].items() if key.startswith(f"{name} ×")]
        seconds = [
            " / ".join(number(own[k]) for own in sizes if k in own) for k in (f"{w} [s]" for w in ways)
        ]
        rows.append([name, *seconds, number(max(busy.values()))])
    return table(["feature", *(f"{way} [s]" for way in ways), "beside a busy process, over idle"], rows)


def emulators():
    ours, theirs, rows = stored("emulation", "emulate"), stored("emulation", "version"), []
    for task in stored("tasks")["tasks"]["9 shots"]:
        own = ours[f"{task}, emulate, split 0"]
        rivals = [theirs[f"{task}, {method}, split 0"]["error"] for method in ("campaign", "pretrain")]
        seconds = [
            number(own[key]) if key in own else "" for key in ("CPU seconds", "CPU seconds to predict")
        ]
        rows.append([task, *errors([own["error"], *rivals]), f"{own['in 90%']:.0%}", *seconds])
    header = [
        "table",
        "`emulate`",
        "0.2.0 `Campaign.fit`",
        "0.2.0 `pretrain`",
        "in the 90% interval",
        "fit [s]",
    ]
    return table([*header, "100,000 intervals [s]"], rows)


def long_tables():
    found, rows = stored("emulation", "emulate"), []
    names = {
        "implosion, emulate": "20,000 implosions, with images (synthetic)",
        "million, emulate": "a million runs of Friedman's function (synthetic); the noise is about 4.2e-4",
        "multi-ife, emulate-components": "multi-ife, with the pulse as eight principal components",
    }
    for key, name in names.items():
        own = found[f"{key}, split 0"]
        rows.append([name, number(own["error"], 3), f"{own['in 90%']:.0%}", number(own["CPU seconds"])])
    return table(["table", "error", "in the 90% interval", "fit [s]"], rows)


def headline():
    tasks, series = stored("tasks"), stored("calibration", "09")["series"]
    nine, three = tasks["ratios"].values()
    ratios = {gap: own["scalars"]["ratios"]["graph"]["ratio"] for gap, own in series.items()}
    blind, held = [ratios[gap] for gap in BLIND], [[*own.values()] for own in tasks["held"].values()]
    xrts, xes = _spectra().values()
    rows = [
        [
            "nine outside tasks, nine shots",
            "other people's; it guided development",
            f"our error is {number(nine[PAPER]['ratio'])} times the paper's method's, "
            f"{number(nine[KRIGING]['ratio'])} times SMT's kriging's, and "
            f"{number(nine['residual GP']['ratio'])} times a plain Gaussian process's, which beats us on "
            f"{9 - nine['residual GP']['wins']} tasks",
        ],
        [
            "the same, three shots",
            "the same",
            f"{number(three['residual GP']['ratio'])} times that Gaussian process's; a constant offset "
            f"beats us on {9 - three['constant offset']['wins']} tasks",
        ],
        [
            "90% intervals on those tasks",
            "the same",
            "; ".join(
                f"they hold {np.mean(own):.0%} with {count} shots ({min(own):.0%} to {max(own):.0%} by task)"
                for count, own in zip(("nine", "three"), held)
            ),
        ],
        [
            "four blind gaps",
            "synthetic",
            f"**no gain** on scalars: {number(min(blind))} to {number(max(blind))} times the paper's "
            "method's error",
        ],
        [
            "gaps used in development",
            "synthetic",
            f"{number(ratios['parameter'])} times its error under shifted inputs, and "
            f"{number(ratios['physics'])} under missing physics",
        ],
        [
            "choosing simulations",
            "synthetic",
            f"an error {number(xrts['gain_over_sobol'])} times lower than an even spread's with 3 inputs, "
            f"and {number(xes['gain_over_sobol'])} times with 10",
        ],
    ]
    return table(["test", "data", "result"], rows)


def rewritten(page):
    return BLOCK.sub(lambda m: f"{m[1]} -->\n{globals()[m[1]]()}\n", page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page), encoding="utf-8")
