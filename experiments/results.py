"""The runs behind the manual's tables of accuracy, and the writing of those tables from the runs' summaries.

    python -m experiments.results run --photos FOLDER     # FOLDER holds chop/, set-cards/ and vegnet/
    python -m experiments.results write

A table stands in a page between `<!-- table NAME -->` and `<!-- end -->`, beneath the commands that made it.
"""

import csv
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np
import tyro
from joblib import Parallel, delayed
from scipy import stats

from czsl_models.data.readers import demo
from czsl_models.io.files import atomic
from czsl_platform.report.experiment_results import rows_of
from czsl_platform.report.sentences import VERDICTS
from czsl_platform.report.tables import Cell, as_text
from czsl_platform.runs.folder import SUMMARY_FILE, RunFolder
from czsl_platform.runs.records import Figure, Row, Summary

CHECKOUT = Path(__file__).parents[1]
PAGES = (CHECKOUT / "README.md", CHECKOUT / "docs" / "results.md")
RUNS = Path("runs/results")
PLACE = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

SETS = ("chop", "set-cards", "vegnet")
MAIN_MODELS = ("eva", "stack", "scen", "gda", "probe")
FOLDS = range(5)
LARGE_TRAIN, LARGE_HELD_OUT = 30_000, 40
CLIP = "--backbone ViT-B/32"
SMALL_CLIP = f"{CLIP} --pictures.size {demo.SIZE}"
SIGLIP = "--backbone google/siglip-base-patch16-224 --pictures.size 144"
RESNET = "--backbone resnet18.a1_in1k"
WHOLE_EVA = "--model.image-blocks 12 --model.text-blocks 12 --model.prompts learned"
SEARCHES = {
    "`eva`": f"sweep eva {CLIP}",
    "`eva`, at a fixed learning rate": f"sweep eva {CLIP} --train.learning-rate 3e-4",
    "`scen`": f"sweep scen {SIGLIP}",
}


@dataclass(frozen=True)
class Experiment:
    command: str
    data: str  # a set's name; `large` for the generated pictures; or `fold-K.csv` for one of chop's folds

    @property
    def name(self) -> str:
        return re.sub(r"[^\w]+", "-", f"{self.data} {self.command}")

    def folder(self, runs: Path) -> Path:
        """Each has a parent of its own, so that runs side by side share no MLflow store."""
        return runs / self.name / "run"


Summaries = dict[Experiment, Summary]
Lines = list[list[Cell]]  # a table's header, and then its rows


@dataclass(frozen=True)
class ManualTable:
    runs: Sequence[Experiment]
    lines: Callable[[Summaries], Lines]
    shows_commands: bool = True

    def markdown(self, runs: Path) -> str:
        header, *body = self.lines({run: RunFolder(run.folder(runs)).summary() for run in self.runs})
        rows = [f"| {' | '.join(map(as_text, line))} |" for line in (header, *body)]
        lines = [rows[0], "|---" * len(header) + "|", *rows[1:]]
        return "\n".join([*self._commands(), *lines, ""] if self.shows_commands else [*lines, ""])

    def _commands(self) -> list[str]:
        data = self.runs[0].data if len({run.data for run in self.runs}) == 1 else "DATA"
        commands = dict.fromkeys(f"czsl {run.command} --data {data}" for run in self.runs)
        return ["```", *commands, "```", ""]


def leaderboard(summaries: Summaries) -> Lines:
    """The rows of one run, each with what it takes to train."""
    (summary,) = summaries.values()
    lines: Lines = [["model", "val, closed", "against the best", "test, closed", "test, open", "trainable parameters"]]
    for row in summary.rows:
        figures: list[Cell] = [_auc(row, "val"), _standing(row), _auc(row, "test"), _auc(row, "test", is_open=True)]
        lines.append([row.label, *figures, f"{row.trainable_parameters:,}"])
    return lines


def ablation(summaries: Summaries) -> Lines:
    """The rows of one run, each with its gap to the best."""
    (summary,) = summaries.values()
    lines: Lines = [["row", "against the best, on val", "test, closed"]]
    return lines + [[row.label, _standing(row), _auc(row, "test")] for row in summary.rows]


def by_model(summaries: Summaries) -> Lines:
    """A line for each run, and a column for each of the main models that they all have."""
    rows = {run: {row.label: row for row in summary.rows} for run, summary in summaries.items()}
    models = [model for model in MAIN_MODELS if all(model in labels for labels in rows.values())]
    lines: Lines = [["data", *(f"`{model}`" for model in models)]]
    return lines + [[f"`{run.data}`", *(_auc(rows[run][model], "test") for model in models)] for run in summaries]


def headline(summaries: Summaries) -> Lines:
    """Likewise, with each run's backbone."""
    names = ["backbone"]
    for summary in summaries.values():
        (backbone,) = summary.backbones  # so no line mixes two
        names.append("SigLIP at 144 px" if "siglip" in backbone.name else f"CLIP {backbone.name}")
    return [[data, name, *figures] for name, (data, *figures) in zip(names, by_model(summaries), strict=True)]


def trained_and_baselines(summaries: Summaries) -> Lines:
    """The model of each training, and then the baselines of the first."""
    first = next(iter(summaries.values()))
    rows = [*(summary.rows[0] for summary in summaries.values()), *rows_of(first)[2:]]
    lines: Lines = [["model", "val, closed", "test, closed"]]
    for row in rows:
        lines.append([row.label, _auc(row, "val"), _auc(row, "test")])
    return lines


def search_gains(summaries: Summaries) -> Lines:
    """What a sweep's winner gains over its first trial, with Student's interval over the folds."""
    lines: Lines = [["search", "val, first trial", "gain", "test, first trial", "gain"]]
    for label, command in SEARCHES.items():
        line: list[Cell] = [label]
        for split in ("val", "test"):
            first = [_mean_auc(summaries[run], split) for run in _first_trials(command)]
            winners = [_mean_auc(summaries[run], split) for run in _sweeps(command, 12)]
            gain = stats.ttest_rel(winners, first).confidence_interval()
            line += [mean(first), Figure(mean(winners) - mean(first), None, (gain.low, gain.high))]
        lines.append(line)
    return lines


def _auc(row: Row, split: str, is_open: bool = False) -> Figure:
    worlds = row.val if split == "val" else row.test
    return worlds["open" if is_open else "closed"].metrics["auc_exact"]._replace(sd=None)


def _mean_auc(summary: Summary, split: str) -> float:
    return _auc(summary.rows[0], split).mean


def _standing(row: Row) -> str:
    if not row.behind_best or row.behind_best.verdict == "best":
        return "best"
    gap = Figure(row.behind_best.mean, None, row.behind_best.interval)
    return f"{VERDICTS[row.behind_best.verdict]}: {as_text(gap)}"


def _over_folds(command: str, *sets: str) -> list[Experiment]:
    return [Experiment(f"{command} --folds {len(FOLDS)}", data) for data in sets]


def _sweeps(command: str, trials: int) -> list[Experiment]:
    return [Experiment(f"{command} --trials {trials}", f"fold-{fold}.csv") for fold in FOLDS]


def _first_trials(command: str) -> list[Experiment]:
    """A first trial has the default learning rate, whether or not that is searched."""
    return _sweeps(command.partition(" --train.learning-rate")[0], 1)


ON_CLIP = _over_folds(f"compare eva stack cams troika gda scen dfsp csp probe zero-shot {CLIP}", "chop")
ON_SIGLIP = _over_folds(f"compare eva stack gda scen probe {SIGLIP}", *SETS)
EVA_SCALES = "--vary model.logit_scale=20,100 model.image_adapter_factor=0.3,1"
SCEN_ADDITIONS = "--vary model.whitening=true,false model.feature_dropout=0.8,0"
TABLES = {
    "headline": ManualTable([*ON_CLIP, *ON_SIGLIP], headline, shows_commands=False),
    "clip": ManualTable(ON_CLIP, leaderboard),
    "siglip": ManualTable(ON_SIGLIP, by_model),
    "resnet": ManualTable(_over_folds(f"compare gda scen probe {RESNET}", *SETS), by_model),
    "eva-table-4": ManualTable(_over_folds(f"ablate eva-table-4 {CLIP}", "chop"), ablation),
    "eva-scales": ManualTable(_over_folds(f"ablate eva {CLIP} {EVA_SCALES}", "chop"), ablation),
    "whole-eva": ManualTable(_over_folds(f"compare eva stack {SIGLIP} {WHOLE_EVA}", "chop"), ablation),
    "scen-table-4": ManualTable(_over_folds(f"ablate scen-table-4 {SIGLIP}", "chop"), ablation),
    "scen-additions": ManualTable(_over_folds(f"ablate scen {SIGLIP} {SCEN_ADDITIONS}", "chop"), ablation),
    "stack-members": ManualTable(_over_folds(f"ablate stack-members {SIGLIP}", "chop"), ablation),
    "large": ManualTable(
        [Experiment(f"train {model} {SMALL_CLIP}", "large") for model in ("eva", "csp", "scen")],
        trained_and_baselines,
    ),
    "search": ManualTable(
        [run for command in SEARCHES.values() for run in (*_first_trials(command), *_sweeps(command, 12))], search_gains
    ),
}


def run(photos: Path, runs: Path = RUNS) -> None:
    """Make the runs that are lacking, one after another. They need a GPU, or many hours.

    Args:
        photos: The folder that holds the sets of photographs.
        runs: The folder for the runs.
    """
    for wanted in dict.fromkeys(wanted for table in TABLES.values() for wanted in table.runs):
        if not (wanted.folder(runs) / SUMMARY_FILE).exists():
            subprocess.run(arguments(wanted, photos, runs), check=True)


def write(runs: Path = RUNS, pages: tuple[Path, ...] = PAGES) -> None:
    """Write each table into its place.

    Args:
        runs: The folder of the finished runs.
        pages: The Markdown files with places for tables.
    """
    for page in pages:
        text = page.read_text(encoding="utf-8")
        text = PLACE.sub(lambda place: place[1] + TABLES[place[2]].markdown(runs) + place[3], text)
        page.write_text(text, encoding="utf-8")


def arguments(wanted: Experiment, photos: Path, runs: Path) -> list[str]:
    """The command line of a run. The generated pictures are drawn if it needs them."""
    data = photos / wanted.data
    if wanted.data == "large":
        data = _large_set(runs / "large")
    elif wanted.data not in SETS:
        data = ON_CLIP[0].folder(runs) / "folds" / wanted.data.removeprefix("fold-")
    place = ["--data", str(data), "--out", str(wanted.folder(runs)), "--in-process"]
    return [sys.executable, str(CHECKOUT / "experiments" / "cli.py"), *shlex.split(wanted.command), *place]


def _large_set(folder: Path) -> Path:
    """The demo's pairs, with as many training pictures as a benchmark has."""
    if folder.exists():
        return folder
    roles = dict(zip(product(demo.STATES, demo.SHAPES), "".join(demo.ROLES), strict=True))
    of_seen = {
        "train": -(-LARGE_TRAIN // "".join(demo.ROLES).count("S")),
        "val": LARGE_HELD_OUT,
        "test": LARGE_HELD_OUT,
    }
    counts = {"S": of_seen, "v": {"val": LARGE_HELD_OUT}, "t": {"test": LARGE_HELD_OUT}}
    rows = [
        (*pair, split) for pair, role in roles.items() for split, count in counts[role].items() for _ in range(count)
    ]
    with atomic(folder) as draft:
        draft.mkdir(parents=True)
        Parallel(n_jobs=-1)(
            delayed(_draw)(state, shape, number, draft) for number, (state, shape, _) in enumerate(rows)
        )
        with (draft / "labels.csv").open("w", newline="") as file:
            lines = [(f"{number}.jpg", *row) for number, row in enumerate(rows)]
            csv.writer(file).writerows([("path", "state", "object", "split"), *lines])
    return folder


def _draw(state: str, shape: str, number: int, folder: Path) -> None:
    demo.render(state, shape, np.random.default_rng(number)).save(folder / f"{number}.jpg", quality=95)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"run": run, "write": write})
