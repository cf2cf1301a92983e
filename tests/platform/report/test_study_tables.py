import csv
from dataclasses import replace

import pytest

from czsl_models.core.settings import Settings
from czsl_models.data.dataset import WORLDS, Vocabulary
from czsl_models.eva import EvaConfig
from czsl_models.registry import RECIPES, STUDIES
from czsl_platform.cli.options import parse_options
from czsl_platform.cli.results import print_study
from czsl_platform.runs.config import StudyConfig
from czsl_platform.workflows.designs import Design, cross
from czsl_platform.workflows.reproduction import compare
from czsl_platform.studies.spread import PARTS, spread_over_seeds
from czsl_platform.report.study_tables import TEST_METRICS, Layout, table_files

LABEL = "=a_b&c% <x>|$ café"


def results(value):
    metrics = {**dict.fromkeys(TEST_METRICS, value), "topk": 1, "scale": "log"}
    return dict.fromkeys(PARTS, dict.fromkeys(WORLDS, metrics))


@pytest.fixture
def summary():
    design = Design("mine", {LABEL: {}, "one seed": {}, "none": {}}, range(3))
    rows = spread_over_seeds(design, {0: results(10.0), 3: results(20.0), 6: results(30.0), 4: results(7.25)})
    return {
        "study": "mine",
        "data": {"name": "demo (synthetic)"},
        "backbones": [{"name": "b", "note": "not CLIP"}],
        "rows": rows,
        "folder": "run",
        "mlflow": {"tracking_uri": ""},
        **Layout(published=RECIPES["eva-cgqa"].published, notes=("epochs is 1",)).record(),
    }


def test_each_format_has_the_mean_and_sample_deviation_and_keeps_labels_as_text(summary):
    markdown, latex, table = (content.decode("utf-8-sig") for content in table_files(summary).values())
    assert r"| =a\_b\&c% \<x\>\|\$ café | closed | log | 3 | 20.0 ± 10.0 |" in markdown
    assert "| one seed | open | log | 1 | 7.2 |" in markdown
    assert "| none | open | log | 0 |  |" in markdown
    assert "| published | feasible |  |  |  |  | 5.6 | 17.9 | 46.9 | 13.3 |" in markdown
    assert r"{=a\_b\&c\% $<$x$>$$|$\$ café} & closed & log & 3 & 20.0 $\pm$ 10.0 &" in latex
    first, second, *_ = csv.DictReader(table.splitlines())
    assert (first["row"], first["test hm"], first["test hm sd"]) == (f"'{LABEL}", "20.0", "10.0")
    assert (second["test hm"], second["test hm sd"]) == ("7.25", "")
    for caution in ("demo (synthetic)", "not CLIP", "epochs is 1"):
        assert all(caution in text for text in (markdown, latex, table))


def test_the_terminal_cuts_no_figure_short(summary, capsys):
    print_study(summary)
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
    assert Design("", rows, range(3)).trials().items() >= Design("", rows, range(2)).trials().items()


@pytest.mark.parametrize(
    ("name", "flags", "shape", "benchmark", "note"),
    [
        ("eva-ut-zappos", [], (16, 12, 83), True, None),
        ("eva-ut-zappos", [], (16, 12, 83), False, "the data is not the paper's"),
        ("eva-ut-zappos", ["--backbone", "dinov2-gpt2"], (16, 12, 83), True, "the backbone is not the paper's"),
        ("scen-cgqa", [], (413, 674, 5592), True, "which has 453 states"),
    ],
)
def test_the_published_row_needs_the_papers_data_and_backbone(dataset, name, flags, shape, benchmark, note):
    recipe = RECIPES[name]
    options, _ = parse_options(StudyConfig, "", recipe.model, ["--recipe", name, "--epochs", "2", *flags])
    shaped = replace(dataset, vocabulary=Vocabulary(*((None,) * count for count in shape)), benchmark=benchmark)
    layout = compare(recipe, options.run.settings, shaped)
    assert layout.published == ({} if note else recipe.published)
    assert note in layout.notes[0] if note else layout.notes == (*recipe.departures, "epochs is 2; the recipe has 20.")
