"""What EVA's recipes need in memory, with the paper's ViT-L/14."""

from czsl_models.core.model import build_model
from experiments.benchmarks.measuring import BenchmarkResult, race
from experiments.benchmarks.setting import LARGE, Setting
from experiments.benchmarks.training import step_work

# The recipes' batch of 64 does not fit a small machine. The batches of 2 and 8 show what each further picture costs.
CASES = (  # the data set, the pictures in a batch, and whether activations are recomputed
    ("ut-zappos", 2, False),
    ("ut-zappos", 8, False),
    ("ut-zappos", 8, True),
    ("mit-states", 2, False),
    ("cgqa", 2, False),
)


def recipes(setting: Setting) -> list[BenchmarkResult]:
    return [_peak(setting, *case) for case in CASES]


def _peak(setting: Setting, data: str, pictures: int, recompute: bool) -> BenchmarkResult:
    """It takes two steps, since Adam's moments are in memory only from the second."""
    settings = setting.settings("eva", LARGE).replace({"train.recompute": recompute})
    model = build_model(settings, setting.pairs(data)[0], setting.device)
    timings = race({"czsl": step_work(model, pictures)}, 2, setting.device)
    work = f"an EVA step on {data} with {pictures} pictures" + (", recomputed" if recompute else "")
    return BenchmarkResult(work, "peak GB", [timings["czsl"].peak_gb or 0], "none", timings)
