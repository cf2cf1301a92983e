"""The report's plots. Each function gives a figure, or None if the run has nothing to show in it."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, cycle
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import optuna
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backend_bases import get_registered_canvas_class
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from optuna.storages.journal import JournalFileBackend, JournalStorage

from czsl_models.core.results import Bin, Counts, SelectionMetric
from czsl_models.data.dataset import WORLDS
from czsl_models.data.findings import printable
from czsl_platform.cluster.environment import quiet
from czsl_platform.report.experiment_results import val_key
from czsl_platform.report.finished_run import FinishedRun
from czsl_platform.report.fit_results import answer_name, distinct_answers
from czsl_platform.report.sentences import counts
from czsl_platform.runs.folder import JOURNAL_FILE
from czsl_platform.runs.records import FitSummary
from czsl_platform.runs.trial import best_first

WIDTH = 10  # inches
POINTS_PER_INCH = 72  # the resolution at which SVG and PDF are drawn
ACCENT, MUTED = "#0b62a4", "#8a939b"
LONGEST_NAME = 26
STYLE = {
    "text.parse_math": False,  # a label such as $x$ is text
    "svg.fonttype": "none",  # so the browser's fonts set any script
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titley": 1.0,  # nothing stands above the axes, and finding that out means measuring every tick again
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}

MOST_CURVES = 40
NAMED_CURVES = 6  # the others are grey
MOST_POINTS = 200  # of a curve
FEWEST_FOR_IMPORTANCE = 3

MOST_STATES, MOST_OBJECTS = 40, 48  # any more could not be read
MOST_NUMBERED = 20  # up to this many states and objects, each cell shows its figure
MARKERS = "os^DvP*X<>ph"
UNSEEN = "#e8590c"


@contextmanager
def plot_style() -> Iterator[None]:
    """The report's own style, in place of any in the user's matplotlibrc."""
    with quiet("matplotlib"), matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        yield


def panels(count: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    """A new figure, `height` inches high, with a row of `count` axes. The `options` are those of `subplots`."""
    figure = Figure((WIDTH, height), dpi=POINTS_PER_INCH, layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def short(name: str, longest: int = LONGEST_NAME) -> str:
    """A name as a plot shows it. A long one loses its middle."""
    text = printable(name)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-(longest - 1 - longest // 2) :]}"


def as_bytes(figure: Figure, kind: str) -> bytes:
    """The figure as a file of this `kind`: svg or pdf.

    It is laid out here, since `savefig` draws a figure twice if that has a layout engine.
    """
    get_registered_canvas_class(kind)(figure)  # so that its texts are measured as this format sets them
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    file = io.BytesIO()
    figure.savefig(file, format=kind)
    return file.getvalue()


def training(run: FinishedRun) -> Figure | None:
    """Each trial's loss and validation score, by epoch."""
    ranked = best_first(trial for trial in run.trials if trial.history)
    if not ranked:
        return None
    figure, (losses, scores) = panels(2, 3.4)
    for place, trial in enumerate(ranked[:MOST_CURVES]):
        stride = len(trial.history) // MOST_POINTS + 1
        history = [*trial.history[:-1:stride], trial.history[-1]]
        epochs = [epoch.number for epoch in history]
        named = place < NAMED_CURVES
        style = {
            "color": f"C{place}" if named else "#ccd2d7",
            "zorder": 100 - place,
            "marker": "." if len(epochs) < 20 else "",
        }
        losses.plot(epochs, [epoch.losses.get("loss", np.nan) for epoch in history], **style)  # type: ignore[arg-type]
        label = short(run.trial_name(trial), 40).lstrip("_") if named else None  # a legend skips such a label
        scores.plot(epochs, [epoch.score for epoch in history], label=label, **style)  # type: ignore[arg-type]
    losses.set(title="Training loss", ylabel="loss")
    metric = SelectionMetric.parse(run.summary.metric)
    scores.set(title=f"Validation, {metric.world} world", ylabel=f"{metric.key} (%)")
    for axes in (losses, scores):
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside right upper")
    return figure


def search(run: FinishedRun) -> Figure | None:
    """The best score so far, by trial, and which settings mattered."""
    scored = [trial for trial in run.trials if trial.usable]
    if not run.summary.best or len(run.trials) < 2:
        return None
    figure, (history, weights) = panels(2, 3.4)
    best = list(accumulate((trial.score or 0 for trial in scored), max))
    history.step([trial.id for trial in scored], best, where="post", color=MUTED, label="best so far")
    for status, face in (("completed", ACCENT), ("stopped", "white")):
        points = [(trial.id, trial.score or 0) for trial in scored if trial.status == status]
        if points:
            history.plot(*zip(*points, strict=True), "o", color=ACCENT, markerfacecolor=face, label=status)
    history.set(title="The search", xlabel="trial", ylabel=f"best val {val_key(run.summary)} (%)")
    history.xaxis.set_major_locator(MaxNLocator(integer=True))
    history.legend(frameon=True)  # without a frame, its marks would look like trials
    shares = importances(run)
    if shares:
        weights.barh(
            [name.removeprefix("model.") for name in reversed(shares)], list(shares.values())[::-1], color=ACCENT
        )
        weights.set(title=f"Which settings mattered, in {len(scored)} trials", xlabel="importance, by Optuna")
    else:
        weights.text(
            0.5, 0.5, f"To tell which settings mattered takes\n{FEWEST_FOR_IMPORTANCE} trials that differ.", ha="center"
        )
        weights.set_axis_off()
    return figure


@quiet("optuna")
def importances(run: FinishedRun) -> dict[str, float]:
    """Optuna reads only complete trials, so a stopped one is given to it as complete, with its best epoch."""
    scores = {trial.id: trial.score for trial in run.trials if trial.usable}
    if len(scores) < FEWEST_FOR_IMPORTANCE or len(set(scores.values())) == 1 or not run.folder.has(JOURNAL_FILE):
        return {}
    journal = JournalStorage(JournalFileBackend(str(run.folder.path / JOURNAL_FILE)))
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(params=trial.params, distributions=trial.distributions, value=scores[trial.number])
        for trial in optuna.load_study(study_name=None, storage=journal).trials
        if trial.number in scores
    )
    return optuna.importance.get_param_importances(study)


class CurveLine(NamedTuple):
    run: FinishedRun
    model: str  # winner or untrained
    label: str
    colour: str


def curves(runs: Sequence[FinishedRun]) -> Figure:
    """One run's winner against its untrained model, or several runs' winners."""
    if len(runs) == 1:
        lines = [CurveLine(runs[0], "winner", "winner", ACCENT), CurveLine(runs[0], "untrained", "untrained", MUTED)]
    else:
        lines = [CurveLine(run, "winner", short(run.name, 44), f"C{number}") for number, run in enumerate(runs)]
    figure, row = panels(len(WORLDS), 3.7, sharex=True, sharey=True)
    for axes, world in zip(row, WORLDS, strict=True):
        for run, model, _, colour in lines:
            curve = run.insights[model]["curves"][world]
            result = getattr(run.summary, "best" if model == "winner" else model)
            point = result.test[world].at_saved_bias
            axes.plot(curve["unseen"], curve["seen"], color=colour, clip_on=False)
            axes.plot(point.unseen, point.seen, "o", color=colour, clip_on=False)
        axes.set(title=f"{world.capitalize()} world", xlabel="unseen accuracy (%)")
    limits = 0, min(1.1 * max(axes.dataLim.p1.max() for axes in row) + 1, 101)
    row[0].set(ylabel="seen accuracy (%)", xlim=limits, ylim=limits)
    handles = [Line2D([], [], color=line.colour) for line in lines]
    labels = [line.label for line in lines]
    saved_bias = Line2D([], [], color="black", marker="o", ls="")
    figure.legend([*handles, saved_bias], [*labels, "at the saved bias"], loc="outside lower center", ncols=3)
    return figure


def reliability(bins: Sequence[Bin]) -> Figure | None:
    """Accuracy against confidence, for each tenth of the range of confidence."""
    if not bins:
        return None
    confidence, accuracy, pictures = np.array([(bin_.confidence, bin_.accuracy, bin_.pictures) for bin_ in bins]).T
    tenth = np.minimum(confidence // 10, 9).astype(int)  # each fold has bins of its own
    sizes = np.bincount(tenth, pictures)
    is_filled = sizes > 0
    x = np.bincount(tenth, pictures * confidence)[is_filled] / sizes[is_filled]
    y = np.bincount(tenth, pictures * accuracy)[is_filled] / sizes[is_filled]
    figure, (axes,) = panels(1, 4.2)
    axes.plot([0, 100], [0, 100], color=MUTED, linewidth=1)
    axes.scatter(x, y, 10 + 500 * sizes[is_filled] / sizes.sum(), ACCENT, alpha=0.8, clip_on=False)
    mean_confidence = np.average(confidence, weights=pictures)
    mean_accuracy = np.average(accuracy, weights=pictures)
    axes.set_title(f"Mean confidence {mean_confidence:.1f}%, accuracy {mean_accuracy:.1f}%", pad=16)
    axes.set(xlabel="confidence (%)", ylabel="accuracy (%)", xlim=(0, 100), ylim=(0, 100), aspect="equal")
    return figure


def precision(summary: FitSummary) -> Figure | None:
    """For each of a fit's answers, the precision against the share that is accepted."""
    answers = [answer for answer in distinct_answers(summary.expected, summary.fit.accepted) if answer.thresholds]
    if not answers:
        return None
    figure, (axes,) = panels(1, 4.2)
    handles = []
    for number, answer in enumerate(answers):
        coverage, right, bound = np.array([(step.coverage, step.precision, step.bound) for step in answer.thresholds]).T
        handles += axes.plot(coverage, right, ".-", markersize=3, color=f"C{number}", clip_on=False)
        axes.plot(coverage, bound, ":", color=f"C{number}", clip_on=False)
    axes.set(xlabel="pictures accepted (%)", ylabel="of those right (%)", xlim=(0, 100), ylim=(None, 100))
    axes.grid(color="#e9ecef")
    names = [short(answer_name(summary.expected, answer.header)) for answer in answers]
    figure.legend(handles, names, loc="outside right upper")
    return figure


def accuracy_map(run: FinishedRun) -> Figure:
    """Each pair's test accuracy. A large vocabulary shows only the names that have the most test pictures."""
    pairs = run.insights["pairs"]
    all_states, all_objects = run.states, run.objects
    states = _commonest(pairs, 0, MOST_STATES)
    objects = _commonest(pairs, 1, MOST_OBJECTS)
    has_room = max(len(states), len(objects)) <= MOST_NUMBERED
    figure, (axes,) = panels(1, 2.2 + len(states) * (0.5 if len(states) <= MOST_NUMBERED else 0.2))
    grid = np.full((len(states), len(objects)), np.nan)
    for tally in pairs:
        state, object_ = tally["pair"]
        if state not in states or object_ not in objects:
            continue
        y, x = states.index(state), objects.index(object_)
        grid[y, x] = 100 * tally["hits"] / tally["pictures"]
        if not run.is_seen(tally["pair"]):
            axes.add_patch(Rectangle((x - 0.44, y - 0.44), 0.88, 0.88, fill=False, edgecolor=UNSEEN, linewidth=1.8))
        if has_room:
            style: dict[str, Any] = {"ha": "center", "color": "white" if grid[y, x] < 60 else "black"}
            axes.text(x, y + 0.04, f"{grid[y, x]:.0f}", va="bottom", **style)
            axes.text(x, y + 0.08, f"n={tally['pictures']:,}", va="top", fontsize=7, **style)
    unseen = sum(not run.is_seen(tally["pair"]) for tally in pairs)
    axes.set_title(counts(Counts(pictures=sum(tally["pictures"] for tally in pairs), unseen_pairs=unseen)))
    image = axes.imshow(grid, cmap="viridis", vmin=0, vmax=100, aspect="auto", interpolation="none", zorder=0.8)
    axes.set_axisbelow(True)
    axes.grid(color="#e9ecef")  # across the blank cells, to lead the eye to the names
    figure.colorbar(image, label="test accuracy (%)", aspect=30)
    size = 10 if has_room else 8
    axes.set_yticks(range(len(states)), [short(all_states[n]) for n in states], fontsize=size)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if has_room else {"rotation": 90}
    axes.set_xticks(range(len(objects)), [short(all_objects[n]) for n in objects], fontsize=size, **slant)
    axes.set(ylabel=_axis_label("state", states, all_states), xlabel=_axis_label("object", objects, all_objects))
    return figure


def feature_map(run: FinishedRun) -> Figure:
    """The t-SNE of test pictures' features, before and after training."""
    figure, row = panels(2, 4.8)
    pairs = [cluster["pair"] for cluster in run.insights["winner"]["map"]]
    states, objects = (sorted({pair[side] for pair in pairs}) for side in (0, 1))
    palette = colormaps["tab10" if len(states) <= 10 else "tab20"]
    marker_of = dict(zip(objects, cycle(MARKERS)))
    for axes, model, title in zip(row, ("untrained", "winner"), ("Before training", "After training"), strict=True):
        handles = []
        for cluster in run.insights[model]["map"]:
            colour = palette(states.index(cluster["pair"][0]))
            style = {"color": colour, "markerfacecolor": colour if run.is_seen(cluster["pair"]) else "none"}
            marker = marker_of[cluster["pair"][1]]
            handles += axes.plot(*np.transpose(cluster["points"]), marker, markersize=4.5, **style)  # type: ignore[arg-type]
        axes.set(title=title, xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    figure.legend(handles, [short(run.pair_name(pair), 34) for pair in pairs], loc="outside right center", fontsize=8)
    return figure


def expert_load(run: FinishedRun) -> Figure | None:
    """The share of state and object tokens that each text block sends to each expert."""
    load = run.insights["expert_load"]
    if not load:
        return None
    figure, row = panels(2, 1.6 + 0.28 * len(load["states"]), sharey=True)
    for axes, kind in zip(row, ("state", "object"), strict=True):
        shares = 100 * np.array(load[f"{kind}s"])
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="none")
        axes.set(title=f"{kind.capitalize()} tokens", xlabel="routed expert")
        for axis, count in zip((axes.yaxis, axes.xaxis), shares.shape, strict=True):
            places = range(0, count, count // 25 + 1)
            axis.set_ticks(places, [str(place + 1) for place in places])
    row[0].set_ylabel("text block")
    figure.colorbar(image, ax=row, label="tokens sent there (%)")
    return figure


def members(run: FinishedRun) -> Figure | None:
    """The weight of each member of a stack, and its validation figure alone."""
    stack = run.insights.get("members")
    if not stack:
        return None
    figure, (weights, alone) = panels(2, 1.4 + 0.32 * len(stack), sharey=True)
    places = np.arange(len(stack))
    for shift, kind, colour in ((-0.2, "states", UNSEEN), (0.2, "objects", ACCENT)):
        weights.barh(places + shift, [member[kind] for member in stack], 0.4, color=colour, label=kind)
    weights.set_yticks(places, [short(member["name"]) for member in stack])
    weights.set(title="Weight", xlabel="standard deviation of its weighted logits")
    weights.invert_yaxis()
    alone.bar_label(alone.barh(places, [member["val"] for member in stack], color=MUTED), fmt="%.1f", padding=3)
    assert run.summary.best
    together = run.summary.best.val["closed"].auc_exact
    alone.axvline(together, color="black", linewidth=1, label=f"all together: {together:.1f}")
    alone.set(title="Each member alone", xlabel="closed-world AUC on validation")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _commonest(pairs: list[dict[str, Any]], side: int, count: int) -> list[int]:
    """The `count` states (`side` 0) or objects (`side` 1) that have the most pictures, in the vocabulary's order."""
    pictures: Counter[int] = Counter()
    for tally in pairs:
        pictures[tally["pair"][side]] += tally["pictures"]
    return sorted(name for name, _ in pictures.most_common(count))


def _axis_label(kind: str, shown: list[int], names: list[str]) -> str:
    return kind if len(shown) == len(names) else f"{kind}: the {len(shown)} of {len(names)} with the most test pictures"
