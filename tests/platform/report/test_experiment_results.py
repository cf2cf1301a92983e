import csv
from dataclasses import replace

import pytest

from czsl_models.core.results import SAVED, Jackknife, Metrics
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import WORLDS, Vocabulary
from czsl_models.eva import EvaConfig
from czsl_models.registry import RECIPES, STUDIES
from czsl_platform.cli.results import print_summary
from czsl_platform.report.paper_table import table_files
from czsl_platform.report.sentences import findings
from czsl_platform.report.tables import latex_text
from czsl_platform.runs.records import Jackknives, Row, Standing, StoredResult, Summary
from czsl_platform.runs.search_space import cross
from czsl_platform.workflows.experiment.rows import RowMaker, TrialEvaluation
from czsl_platform.workflows.experiment.study import compare_with_paper, compare_with_papers
from czsl_platform.workflows.request import Request
from tests.platform.commands import run_spec, trial

LABEL = "=a_b&c% <x>|$ café"


def evaluated(number, row, value):
    figures = dict.fromkeys([*Metrics.model_fields, *(SAVED + key for key in ("accuracy", "seen", "unseen"))], value)
    one = Jackknife(pictures=9, pairs=[(0, 0), (1, 1)], seen=[True, False], figures=figures, without={})
    worlds = dict.fromkeys(WORLDS, one)
    jackknives = Jackknives(val=worlds, test=worlds, test_probability=worlds, default_world="open")
    return TrialEvaluation(trial(number, "completed", row=row), StoredResult.model_construct(), jackknives)


@pytest.fixture
def summary():
    spec = run_spec(kind="ablate", rows={LABEL: {}, "one seed": {}, "none": {}}, seeds=3)
    trials = [*(evaluated(3 * seed, LABEL, 10.0 * (seed + 1)) for seed in range(3)), evaluated(4, "one seed", 7.25)]
    return Summary(
        kind="ablate",
        study="mine",
        model="eva",
        seeds=spec.seed_range,
        folds=[],
        trials=[],
        data={"name": "demo (synthetic)", "synthetic": True, "fingerprint": ""},
        versions={},
        metric=spec.metric,
        backbones=[{"name": "b", "note": "not CLIP"}],
        rows=RowMaker(spec, trials).rows(),
        folder="run",
        storage=None,
        mlflow={"tracking_uri": "", "experiment_id": "", "run_id": ""},
        published={world: figures._asdict() for world, figures in RECIPES["eva-cgqa"].published.items()},
        notes=["epochs is 1"],
    )


def test_each_format_has_the_mean_and_sample_deviation_and_keeps_labels_as_text(summary):
    markdown, tex, table = (content.decode("utf-8-sig") for content in table_files(summary).values())
    assert r"| =a\_b\&c% \<x\>\|\$ café | closed | log | 3 | 20.0 ± 10.0 |" in markdown
    assert "| one seed | open | log | 1 | 7.2 |" in markdown
    assert "| none | open | log | 0 |  |" in markdown
    assert "| published | feasible |  |  |  |  | 5.6 | 17.9 | 46.9 | 13.3 |" in markdown
    assert r"{=a\_b\&c\% $<$x$>$$|$\$ café} & 20.0 & 20.0 & 20.0 & \textbf{20.0} &" in tex
    assert "one seed has 1 of its 3 trials" in tex
    first, second, *_ = csv.DictReader(table.splitlines())
    assert (first["row"], first["test hm"], first["test hm sd"]) == (f"'{LABEL}", "20.0", "10.0")
    assert (second["test hm"], second["test hm sd"]) == ("7.25", "")
    for caution in ("demo (synthetic)", "not CLIP", "epochs is 1"):
        assert all(caution in text for text in (markdown, tex, table))


def test_latex_cuts_every_local_path_to_its_last_name():
    text = "with local-dir:/home/a b/clip and hf-hub:google/siglip; cannot read /home/a/x.png, 1/2"
    assert latex_text(text) == "with local-dir:clip and hf-hub:google/siglip; cannot read x.png, 1/2"


def test_the_terminal_cuts_no_figure_short(summary, capsys):
    print_summary(summary)
    first = next(line for line in capsys.readouterr().out.splitlines() if LABEL in line)
    assert first.count("20.0 ± 10.0") == 6


def test_varied_settings_multiply_a_studys_rows_and_more_seeds_keep_the_numbers():
    rows = cross(STUDIES["eva-table-4"], ["model.rank=8,16", "pictures.flip=true,false"], Settings(model=EvaConfig()))
    assert len(rows) == 16
    assert rows["+ alignment, rank = 16, pictures.flip = False"] == {
        **STUDIES["eva-table-4"].rows["+ alignment"],
        "model.rank": 16,
        "pictures.flip": False,
    }
    fewer, more = (run_spec(kind="ablate", rows=rows, folds=3, seeds=count).grid() for count in (2, 3))
    assert more[: 16 * 3 * 2] == fewer


@pytest.mark.parametrize(
    ("name", "flags", "shape", "benchmark", "note"),
    [
        ("eva-ut-zappos", {}, (16, 12, 83), True, None),
        ("eva-ut-zappos", {}, (16, 12, 83), False, "the data is not the paper's"),
        ("eva-ut-zappos", {"backbone": "dinov2-gpt2"}, (16, 12, 83), True, "the backbone is not the paper's"),
        ("scen-cgqa", {}, (413, 674, 5592), True, "which has 453 states"),
    ],
)
def test_the_published_row_needs_the_papers_data_and_backbone(dataset, name, flags, shape, benchmark, note):
    recipe = RECIPES[name]
    config = Request("reproduce", name, changes={"epochs": 2, **flags}).resolve()
    shaped = replace(dataset, vocabulary=Vocabulary(*((None,) * count for count in shape)), benchmark=benchmark)
    layout = compare_with_paper(recipe, config.settings, shaped)
    assert layout.published == {world: each._asdict() for world, each in recipe.published.items() if not note}
    assert note in layout.notes[0] if note else layout.notes == [*recipe.departures, "epochs is 2; the recipe has 20."]


def test_each_of_several_recipes_gets_its_published_row_where_that_is_fair(dataset, summary):
    request = Request("reproduce", "troika-ut-zappos scen-ut-zappos cams-ut-zappos")
    config = request.resolve()
    trials = request.spec(config).variants()
    trials[2] = trials[2].replace({"backbone": "dinov2-gpt2"})
    shaped = replace(dataset, vocabulary=Vocabulary(*((None,) * count for count in (16, 12, 83))), benchmark=True)
    papers = compare_with_papers(request.recipes, trials, shaped)
    assert config.data == "ut-zappos"
    assert [note for note in papers.notes if "the recipe has" in note] == [
        "cams: backbone is dinov2-gpt2; the recipe has ViT-L-14-quickgelu/openai."
    ]
    files = table_files(summary.model_copy(update=dict(papers) | {"scales": ["log"]}))
    markdown = files["results.md"].decode()
    assert "| troika, published | closed |  |  |  |  | 41.7 | 54.6 | 66.8 | 73.8 |" in markdown
    assert "| scen, published | closed |" in markdown
    assert "cams, published" not in markdown
    assert b"troika, published" in files["results.tex"]


@pytest.mark.parametrize(
    ("mean", "interval", "verdict", "sentence"),
    [
        (-9, (-12, -6), "ahead", "gda is ahead of the winner, by 9.0 (6.0\N{EN DASH}12.0)."),
        (-2, (-7, 3), "level", "gda is level with the winner: gda leads by 2.0 (-3.0 to 7.0)."),
        (2, (-3, 7), "level", "gda is level with the winner: the winner leads by 2.0 (-3.0 to 7.0)."),
        (9, (6, 12), "behind", "the winner is ahead of gda."),
    ],
)
def test_a_sweep_says_ahead_only_of_a_clear_lead(summary, mean, interval, verdict, sentence, monkeypatch):
    row = summary.rows[0]
    standing = Standing(mean=mean, interval=interval, verdict=verdict)
    baseline = row.model_copy(update={"label": "gda", "behind_best": standing})
    monkeypatch.setattr(Row, "of", lambda label, result: row.model_copy(update={"behind_best": None}))
    sweep = summary.model_copy(update={"best": row, "untrained": row, "baselines": [baseline]})
    assert findings(sweep)[1:] == [f"On validation, {sentence}"]
    assert "untrained" not in findings(sweep)[0]  # since this winner is its own untrained model
