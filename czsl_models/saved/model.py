"""A saved model: a folder with `model.json` and `weights.safetensors`. Loading never unpickles."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self, cast

import torch
from pydantic import BaseModel, PositiveFloat, ValidationError, model_validator
from safetensors.torch import load, save
from torch import Tensor

from czsl_models import upgrade
from czsl_models.config import explain, has_unknown_key
from czsl_models.core.inputs import BackboneInfo
from czsl_models.core.model import Model, build_model, restore_tensors, tensors_to_save
from czsl_models.core.model_code import Code, changed_files, code_digest
from czsl_models.core.model_config import model_code, model_config_class, use_model
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pair, Vocabulary, World
from czsl_models.errors import DamagedModelError, InputError
from czsl_models.io.files import write_files
from czsl_models.saved.files import (
    DESCRIPTION,
    FORMAT_VERSION,
    WEIGHTS,
    damaged,
    model_files,
    read_description,
    read_weights,
)
from czsl_models.saved.probabilities import offsets
from czsl_models.saved.tagger import Tagger, fitted_dtype
from czsl_models.saved.tagging_results import Rules

# The precision in which a tagger's thresholds were fitted. Any other model has auto, which lets a GPU choose.
Precision = Literal["auto", "float32", "bfloat16", "float16"]

TAGGER = "tagger/"  # begins the names of a tagger's tensors
FEASIBILITY = "feasibility"  # a tensor beside the weights, if there is a threshold
# The fields of a `SavedModel` that its description has under the same name.
SHARED_FIELDS = (
    "bias",
    "data_fingerprint",
    "closed_pairs",
    "default_world",
    "temperature",
    "is_refit",
)


class _Description(BaseModel):
    """The keys of `model.json`."""

    format_version: int = FORMAT_VERSION
    config: Settings
    vocabulary: Vocabulary
    backbone: BackboneInfo
    bias: dict[World, float]  # on the log scale, chosen on validation
    threshold: float | None  # of open-world feasibility; None keeps every pair
    data_fingerprint: str | None
    closed_pairs: tuple[Pair, ...] | None
    default_world: World
    temperature: PositiveFloat
    is_refit: bool
    precision: Precision = "auto"
    rules: Rules | None = None  # of a tagger
    other_vocabularies: tuple[Vocabulary, ...] = ()  # of its further attributes
    code: Code | None = None  # of a user's model
    code_sha256: str | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = self.vocabulary
        pairs = (*names.seen, *(self.closed_pairs or ()))
        if not all(0 <= state < len(names.states) and 0 <= obj < len(names.objects) for state, obj in pairs):
            raise ValueError("a pair lies outside the vocabulary")
        if self.bias and "closed" not in self.bias:
            raise ValueError("the closed world has no bias")
        return self


@dataclass(frozen=True)
class Filter:
    """Leaves the pairs below a threshold of feasibility out of the open world."""

    feasibility: Tensor  # float64 [states, objects]; infinite for a seen pair, which is always kept
    threshold: float


@dataclass(frozen=True)
class SavedModel:
    """A model with all that turns its scores into answers."""

    model: Model[Any]
    bias: dict[World, float]
    filter: Filter | None = None
    data_fingerprint: str | None = None
    closed_pairs: tuple[Pair, ...] | None = None  # the unseen candidates of the test's closed world
    default_world: World = "feasible"  # the candidates of a prediction that names none
    code: Code | None = None  # with which a user's model was trained; None is what this process has
    temperature: float = 1.0  # divides the scores, once the bias is added
    is_refit: bool = False  # trained on every picture, so it has no test
    tagger: Tagger | None = None
    precision: Precision | None = None  # None for one that was just trained, which gets it when it is saved

    def bias_in(self, world: World) -> float:
        """The bias for a world. If that has none, it is the open world's, and failing that the closed world's."""
        return next((self.bias[candidate] for candidate in (world, "open", "closed") if candidate in self.bias), 0.0)

    def prior(self, pairs: Sequence[Pair]) -> Tensor | float:
        """What a tagger adds to these candidates' scores, beyond its bias."""
        if not self.tagger:
            return 0.0
        counts = self.tagger.counts.pairs[0]
        candidates = torch.tensor(pairs)
        added = offsets(counts, candidates, self.tagger.rules.calibrations[0])
        return added - self.bias["open"] * counts.unseen(candidates).double()


def save_model(saved: SavedModel, folder: Path) -> None:
    tensors = tensors_to_save(saved.model)
    if saved.filter:
        tensors[FEASIBILITY] = saved.filter.feasibility
    if saved.tagger:
        tensors |= {TAGGER + name: tensor for name, tensor in saved.tagger.tensors().items()}
    weights = save({name: tensor.contiguous() for name, tensor in tensors.items()})

    description = _describe(saved).model_dump(mode="json")
    description["config"]["backbone"] = _without_home(saved.model.settings.backbone)
    write_files(folder, model_files(description, weights))


def _describe(saved: SavedModel) -> _Description:
    model = saved.model
    tagger = saved.tagger
    code = saved.code or model_code(model.settings.model)
    return _Description(
        config=model.settings,
        vocabulary=model.vocabulary,
        backbone=model.backbone_info,
        threshold=saved.filter.threshold if saved.filter else None,
        precision=saved.precision or _precision_of_fit(saved),
        rules=tagger.rules if tagger else None,
        other_vocabularies=tuple(other.vocabulary for other in tagger.others) if tagger else (),
        code=code or None,
        code_sha256=code_digest(code) if code else None,
        **{name: getattr(saved, name) for name in SHARED_FIELDS},
    )


def _precision_of_fit(saved: SavedModel) -> Precision:
    return cast(Precision, str(fitted_dtype(saved.model)).removeprefix("torch.")) if saved.tagger else "auto"


def _without_home(backbone: str) -> str:
    """A model needs the place of a local backbone, but not the name of the user's home folder."""
    folder = Path(backbone.removeprefix("local-dir:"))
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (`Path.home` fails for a user who has none)
    is_at_home = bool(home.name) and folder.is_relative_to(home)  # in some containers, the home is the root
    return f"local-dir:~/{folder.relative_to(home).as_posix()}" if is_at_home else backbone


def load_model(
    folder: Path, device: torch.device, backbone: str | None = None, network: type | None = None
) -> SavedModel:
    """Load a saved model.

    Args:
        folder: It has the model's two files.
        device: Where the model will run.
        backbone: Where the pretrained weights are, if they have moved.
        network: A class to use in place of the one that the model names.
    """
    if not ((folder / DESCRIPTION).is_file() or (folder / WEIGHTS).is_file()):
        raise DamagedModelError(
            f"{folder} is not a saved model: it has no {DESCRIPTION}. A run keeps its winner in RUN/best."
        )
    try:
        stored = read_description(folder)
        other_code = _use_class(folder, stored, network)
        description = _parse_description(folder, stored, other_code)
        tensors = load(read_weights(folder, stored))
        model = _build(folder, description, device, backbone)
        tagger = _take_tagger(folder, model, description, tensors)
        pair_filter = _take_filter(folder, description, tensors)
        _restore_weights(folder, model, tensors, other_code)
    except DamagedModelError as error:
        raise DamagedModelError(error.fault, "Copy it again; or if it is in a run, `czsl resume` repairs it.") from None
    return SavedModel(
        model,
        filter=pair_filter,
        code=description.code,
        tagger=tagger,
        precision=description.precision,
        **{name: getattr(description, name) for name in SHARED_FIELDS},
    )


def _use_class(folder: Path, stored: dict[str, Any], network: type | None) -> str | None:
    """Choose the model's class, and warn if its code has changed.

    Returns:
        If the class may not be the one that was trained, a phrase that names it in later errors.
    """
    name = stored["config"]["model"]["name"]
    code = stored.get("code")
    try:
        use_model(name, network)
        changed = changed_files(code if isinstance(code, dict) else {}, model_code(model_config_class(name)))
    except InputError as error:
        raise InputError(f"{folder / DESCRIPTION}: {error}") from None
    if changed:
        logging.getLogger(__name__).warning(
            f"the code of {name} has changed since this model was trained ({', '.join(changed)}), so its results may "
            f"differ. The key `code` of its {DESCRIPTION} has the source as it was."
        )
    if network:
        return "the class given as `model=`"
    return f"the changed code of {name}" if changed else None


def _parse_description(folder: Path, stored: dict[str, Any], other_code: str | None) -> _Description:
    path = folder / DESCRIPTION
    try:
        return _Description.model_validate(upgrade.model_description(stored))
    except ValidationError as error:
        if not has_unknown_key(error):
            raise damaged(path, explain(error).splitlines()[0]) from None
        if other_code:
            raise InputError(f"the settings in {path} do not fit {other_code}. {explain(error)}") from None
        raise InputError(f"{path} was made by a newer czsl, or is damaged. {explain(error)}") from None


def _build(folder: Path, description: _Description, device: torch.device, backbone: str | None) -> Model[Any]:
    settings = description.config.replace({"backbone": backbone} if backbone else {})
    model = build_model(settings, description.vocabulary, device)
    checked = ["fingerprint", "size", "mean", "std"]
    if description.backbone.architecture:
        checked.append("architecture")
    if settings.pictures.resample == "auto":
        checked.append("resample")
    saved, loaded = asdict(description.backbone), asdict(model.backbone_info)
    changed = [key for key in checked if saved[key] != loaded[key]]
    if changed:
        raise InputError(
            f"the backbone {settings.backbone} is not the one that {folder} was trained on: it has another "
            f"{' and '.join(changed)}. Name the original with --backbone."
        )
    return model


def _take_tagger(
    folder: Path, model: Model[Any], description: _Description, tensors: dict[str, Tensor]
) -> Tagger | None:
    """Rebuild any tagger, and remove its tensors from `tensors`."""
    if not description.rules:
        return None
    tagger_tensors = {name.removeprefix(TAGGER): tensors.pop(name) for name in list(tensors) if name.startswith(TAGGER)}
    others = tuple(build_model(model.settings, names, model.device) for names in description.other_vocabularies)
    try:
        return Tagger.restore(description.rules, others, tagger_tensors)
    except (KeyError, RuntimeError) as error:
        raise damaged(folder / WEIGHTS, error) from None


def _take_filter(folder: Path, description: _Description, tensors: dict[str, Tensor]) -> Filter | None:
    """Rebuild any filter, and remove its tensor from `tensors`."""
    feasibility = tensors.pop(FEASIBILITY, None)
    if description.threshold is None:
        return None
    if feasibility is None:
        raise damaged(folder / WEIGHTS, repr(FEASIBILITY))
    return Filter(feasibility, description.threshold)


def _restore_weights(folder: Path, model: Model[Any], tensors: dict[str, Tensor], other_code: str | None) -> None:
    try:
        restore_tensors(model, tensors)
    except (KeyError, RuntimeError) as error:
        if other_code and isinstance(error, RuntimeError):
            raise InputError(f"the weights in {folder} do not fit {other_code}. {error}") from None
        raise damaged(folder / WEIGHTS, error) from None
