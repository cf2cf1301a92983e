"""A run, as Python sees it."""

from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import czsl_models
from czsl_models.errors import InputError
from czsl_platform.report import experiment_results, fit_results, sentences
from czsl_platform.report.tables import ReportTable
from czsl_platform.runs.folder import REPORT_FILE, SUMMARY_FILE, RunFolder
from czsl_platform.runs.records import SEARCHES

if TYPE_CHECKING:
    import pandas as pd

    from czsl_models.inference.prediction import Predictor


class Run:
    """What each command and `open_run` return. It reads the run's folder."""

    def __init__(
        self, folder: RunFolder | None, model: type | None = None, dry_config: dict[str, Any] | None = None
    ) -> None:
        self._folder = folder
        self._model_class = model
        self._dry_config = dry_config
        self._loaded: tuple[bytes, Predictor] | None = None  # with its description, which a resume may replace
        if folder:
            folder.info()  # which refuses any other folder

    @property
    def config(self) -> dict[str, Any]:
        """The resolved config. A dry run has nothing else."""
        return self._dry_config or self._stored.spec().config

    @property
    def folder(self) -> Path:
        """The run's folder on this machine."""
        return self._stored.path

    @property
    def summary(self) -> dict[str, Any]:
        """`summary.json`."""
        return self._finished.read(SUMMARY_FILE)

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial. A fit has no trials.

        The columns are `id`, `status`, `epochs`, `best_epoch`, `val_auc`, `score`, each setting that varies, and
        `error`. A searched `epochs` is `planned_epochs`. A search also has `winner`, and a study has `row` and any
        `fold`. The figures are from before the evaluation tunes anything.
        """
        import pandas as pd

        folder = self._stored
        rows = []
        is_search = folder.spec().kind in SEARCHES
        best = folder.summary().best if is_search and folder.has(SUMMARY_FILE) else None
        for trial in folder.read_trials():
            role = {"winner": bool(best and best.trial == trial.id)} if is_search else {"row": trial.spec.row}
            fold = {} if trial.spec.fold is None else {"fold": trial.spec.fold}
            params = {"planned_epochs" if name == "epochs" else name: value for name, value in trial.params.items()}
            values = trial.summary().model_dump(include={"status", "epochs", "best_epoch", "val_auc", "score"})
            rows.append({"id": trial.id, **role, **fold, **values, **params, "error": trial.error})
        return pd.DataFrame(rows)

    @property
    def model(self) -> "Predictor":
        """The winner, or a fit's model, ready to `predict`."""
        if not self._stored.is_fit and self._stored.spec().kind not in SEARCHES:
            raise InputError(
                f"a study has no winner. Load a trial's model: czsl.load({str(self.folder / 'trials/0')!r})"
            )
        description = b"".join(map(Path.read_bytes, self._finished.best.glob("*.json")))
        if not self._loaded or self._loaded[0] != description:
            self._loaded = description, czsl_models.load(self._stored.best, model=self._model_class)
        return self._loaded[1]

    @property
    def report(self) -> Path:
        """The path of `report.html`. A notebook shows the page itself."""
        if not self._finished.has(REPORT_FILE):
            raise InputError(f"the run in {self.folder} has no report. `czsl report` draws it, or says why it cannot.")
        return _Page(self.folder / REPORT_FILE)

    def __repr__(self) -> str:
        return f"<czsl.Run {str(self.folder)!r}: {self._headline()}>" if self._folder else "<czsl.Run: a dry run>"

    def _repr_html_(self) -> str | None:
        if not self._folder:
            return None
        parts = [f"<h4>{escape(self.folder.name)}</h4>", _paragraph(self._headline())]
        if self._folder.has(SUMMARY_FILE):
            parts += self._fit_html() if self._folder.is_fit else self._experiment_html()
        trials = self.trials.dropna(axis="columns", how="all")
        if not trials.empty:
            parts.append(trials.to_html(index=False, max_rows=30, float_format="{:.3g}".format, na_rep=""))
        return "\n".join(parts)

    def _experiment_html(self) -> list[str]:
        summary = self._stored.summary()
        return [*map(_paragraph, sentences.findings(summary)), _table_html(experiment_results.results_table(summary))]

    def _fit_html(self) -> list[str]:
        summary = self._stored.fit_summary()
        expected, fit = summary.expected, summary.fit
        parts = [_paragraph(f"The model is {summary.model}.")]
        if fit.accepted:
            parts.append(_table_html(fit_results.accepted_table(expected, fit.accepted)))
        return parts + [_paragraph(note) for note in fit_results.label_notes(fit.labels)]

    def _headline(self) -> str:
        folder = self._stored
        if not folder.has(SUMMARY_FILE):
            return "It has not finished."
        if folder.is_fit:
            return fit_results.promise(folder.fit_summary().expected)
        headline = sentences.headline(folder.summary())
        if any(trial.status in ("running", "interrupted") for trial in folder.read_trials()):
            return f"{headline} Some trials have not finished."
        return headline

    @property
    def _finished(self) -> RunFolder:
        self._stored.check_finished()
        return self._stored

    @property
    def _stored(self) -> RunFolder:
        if not self._folder:
            raise InputError("a dry run has only its `config`")
        return self._folder


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table_html(table: ReportTable) -> str:
    import pandas as pd

    cells = pd.DataFrame(table.texts, columns=list(table.header)).to_html(index=False)
    return "\n".join([_paragraph(table.caption), cells, *map(_paragraph, table.notes)])


class _Page(type(Path())):  # type: ignore[misc]  # Path itself can be subclassed only from Python 3.12
    def _repr_html_(self) -> str | None:
        if self.name != REPORT_FILE:  # a path that was derived from it
            return None
        page = escape(self.read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 48rem; border: 0"></iframe>'
