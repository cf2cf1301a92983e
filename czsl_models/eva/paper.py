"""The experiments of EVA's paper. The published figures are from its tables 1 and 3."""

from czsl_models.core.papers import BEST_EPOCH, FEASIBILITY, Changes, PaperFigures, Recipe, Study, clip_recipe

DEPARTURES = (
    "Eq. 7 and 8 are read as a softmax, since their literal loss has no lower bound.",
    "The paper gives no batch size, schedule or augmentation: batches of 64, warm-up, cosine decay and clipping; "
    "a centre crop, with flips, perspective and rotation.",
    "The paper gives no scale for the adapters' output, and it is 1 here; --model.adapter-scale sets it.",
    BEST_EPOCH,
    FEASIBILITY,
)
NO_PRIMITIVE_PROMPTS = (
    "The rows without alignment learn only the pairs' prompts. The paper's baseline also learns prompts for states "
    "and objects (section 4.3), but does not say by what loss."
)
DEFAULT_SCALES = "Unless --recipe is given, the logit scale and the image adapters' scale are czsl's, not the paper's."
WITHOUT_ADDITIONS: Changes = {"model.middle_blocks": 0}
PAPERS_SCALES: Changes = {"model.image_adapter_factor": 1.0, "model.logit_scale": None}


def _recipe(data: str, decay: float, closed: PaperFigures, filtered: PaperFigures) -> Recipe:
    settings: Changes = {"epochs": 20, "train.learning_rate": 1e-4, "train.weight_decay": decay}
    return clip_recipe("eva", data, {**settings, **WITHOUT_ADDITIONS, **PAPERS_SCALES}, closed, filtered, DEPARTURES)


RECIPES = {
    "eva-mit-states": _recipe(
        "mit-states", 1e-4, PaperFigures(51.2, 55.0, 41.0, 24.0), PaperFigures(50.8, 23.2, 22.8, 9.4)
    ),
    "eva-ut-zappos": _recipe(
        "ut-zappos", 5e-4, PaperFigures(71.2, 79.6, 60.2, 50.2), PaperFigures(71.6, 66.5, 54.2, 40.2)
    ),
    "eva-cgqa": _recipe("cgqa", 1e-4, PaperFigures(47.1, 44.6, 36.9, 18.8), PaperFigures(46.9, 13.3, 17.9, 5.6)),
}


def _alignments(*parts: str) -> Changes:
    """Turn these alignments on and the others off, so that no flag can contradict a row's label."""
    return {f"model.{part}": part in parts for part in ("text_to_image", "inter_modal", "intra_modal")}


def _study(rows: dict[str, Changes], departures: tuple[str, ...] = ()) -> Study:
    return Study("eva", rows, (*departures, DEFAULT_SCALES), WITHOUT_ADDITIONS)


_ALIGNED = _alignments("text_to_image", "inter_modal", "intra_modal")

STUDIES = {
    "eva-table-4": _study(
        {
            "prompts only": {"model.adapters": False, **_alignments()},
            "+ adapters": {"model.adapters": True, **_alignments()},
            "+ alignment": {"model.adapters": False, **_ALIGNED},
            "both": {"model.adapters": True, **_ALIGNED},
        },
        (NO_PRIMITIVE_PROMPTS,),
    ),
    "eva-table-5a": _study({f"r = {rank}": {"model.rank": rank} for rank in (8, 16, 32, 64, 128)}),
    "eva-table-5b": _study({f"K = {k}": {"model.top_k": k} for k in (0, 1, 2, 4, 8)}),
    "eva-table-5c": _study(
        {
            f"{shared} shared, {routed} routed": {"model.shared_experts": shared, "model.routed_experts": routed}
            for shared, routed in ((0, 8), (1, 8), (2, 8), (4, 4))
        },
    ),
    "eva-table-5d": _study(
        {
            "no alignment": _alignments(),
            "+ text-to-image": _alignments("text_to_image"),
            "+ inter-modal": _alignments("text_to_image", "inter_modal"),
            "+ intra-modal": _ALIGNED,
        },
        (NO_PRIMITIVE_PROMPTS,),
    ),
}
