"""The tests that every model passes."""

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

import pytest
import torch
from torch import Tensor

from czsl_models.core.model import Model, build_model
from czsl_models.core.model_config import model_config_class, register_model
from czsl_models.core.results import Epoch
from czsl_models.core.settings import Settings
from czsl_models.data.config import DataConfig
from czsl_models.data.dataset import Dataset
from czsl_models.data.load import load_dataset
from czsl_models.evaluation.assessor import Assessor
from czsl_models.evaluation.feasibility import feasibility
from czsl_models.evaluation.scoring import Features
from czsl_models.inference.prediction import Predictor
from czsl_models.io.files import pack
from czsl_models.saved.model import load_model, save_model
from czsl_models.testing.stand_ins import save_clip, save_pictures
from czsl_models.training.checkpoint import latest_checkpoint
from czsl_models.training.loop import Reporter, train, validate

CPU = torch.device("cpu")
SMALL = {"epochs": 12, "train.batch_size": 8, "train.learning_rate": 3e-3, "train.precision": "float32"}
# Among validation's unseen pairs, a model that knows only the states or only the objects gets half right.
UNSEEN = {
    "val": list(product(("red", "green"), ("stripes", "bars"))),
    "test": [("blue", "dots"), ("yellow", "checks")],
}

MakeModel = Callable[[Mapping[str, Any]], Model[Any]]


class ModelSuite:
    """Subclass it as `Test...`, and set `model`. It trains on coloured patterns, with a small random CLIP.

    Attributes:
        model: The model's class, or its name, such as "my_model:Composer".
        settings: Changes by dotted name, such as a "train.learning_rate" that suits a hundred steps.
        learns: Whether training must raise its accuracy. If false, training must leave its metrics as they are.
    """

    model: ClassVar[str | type]
    settings: ClassVar[Mapping[str, Any]] = {}
    learns: ClassVar[bool] = True

    @pytest.fixture(scope="class")
    @classmethod
    def backbone(cls, tmp_path_factory: pytest.TempPathFactory) -> str:
        return save_clip(tmp_path_factory.mktemp("clip"))

    @pytest.fixture(scope="class")
    @classmethod
    def task(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Dataset]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CZSL_CACHE", str(tmp_path_factory.mktemp("cache")))
            pictures = save_pictures(tmp_path_factory.mktemp("data"), 4, UNSEEN, easy=True)
            yield load_dataset(DataConfig(data=str(pictures)))

    @pytest.fixture
    def make(self, backbone: str, task: Dataset) -> MakeModel:
        name = self.model if isinstance(self.model, str) else register_model(self.model)
        settings = Settings(backbone=backbone, model=model_config_class(name)()).replace({**SMALL, **self.settings})
        return lambda changes: build_model(settings.replace(changes), task.vocabulary, CPU)

    def test_it_gains_on_seen_and_on_unseen_pairs(self, make: MakeModel, task: Dataset, tmp_path: Path) -> None:
        model = make({})
        before = validate(model, task.splits["val"])
        after = _train(model, task, tmp_path)[-1].val
        if self.learns:
            assert after.unseen > max(before.unseen, 50) + 10  # first, since with no unseen hit `seen` is 0 too
            assert after.seen > before.seen + 25
        else:
            assert after == before

    @pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
    def test_it_reloads_to_the_same_float32_scores(
        self, precision: str, make: MakeModel, task: Dataset, tmp_path: Path
    ) -> None:
        model = make({"epochs": 1, "train.precision": precision})
        _train(model, task, tmp_path)
        assert _scores(model, task).dtype == torch.float32
        assert torch.equal(_scores(load_model(tmp_path, CPU).model, task), _scores(model, task))

    def test_a_pictures_scores_do_not_depend_on_the_others(
        self, make: MakeModel, task: Dataset, tmp_path: Path
    ) -> None:
        model = make({"epochs": 1})
        _train(model, task, tmp_path)
        torch.testing.assert_close(_scores(model, task, at_once=7), _scores(model, task), atol=1e-3, rtol=1e-4)

    def test_it_resumes_to_the_very_weights_and_history_of_an_unbroken_training(
        self, make: MakeModel, task: Dataset, tmp_path: Path
    ) -> None:
        def trained(folder: str, reporter: Reporter) -> tuple[dict[str, Tensor], list[dict[str, Any]]]:
            model = make({"epochs": 3, "pictures.rotation": 5})
            history = _train(model, task, tmp_path / folder, reporter)
            return model.state_dict(), [epoch.model_dump(exclude={"seconds", "peak_gb"}) for epoch in history]

        weights, history = trained("unbroken", Reporter())
        assert trained("broken", _StopsAfterOne())[1] == history[:1]
        resumed_weights, resumed_history = trained("broken", Reporter())
        torch.testing.assert_close(resumed_weights, weights, atol=0, rtol=0)
        assert resumed_history == history[1:]
        assert pack(tmp_path / "broken")["weights.safetensors"] == pack(tmp_path / "unbroken")["weights.safetensors"]

    def test_it_predicts_the_accuracy_that_its_test_reports_in_each_world(
        self, make: MakeModel, task: Dataset, tmp_path: Path
    ) -> None:
        model = make({"epochs": 2})
        _train(model, task, tmp_path)
        assessor = Assessor(load_model(tmp_path, CPU), task)
        test = task.splits["test"]
        names = task.vocabulary
        assessor.tune([model.settings], None)
        save_model(assessor.saved, tmp_path)
        predictor = Predictor(load_model(tmp_path, CPU))
        labels = [(names.states[state], names.objects[obj]) for state, obj in test.labels]
        for world, flips in assessor.test_flips().items():
            predictions = predictor.predict(test.paths, top=1, candidates=world)
            hits = [(best.state, best.object) == label for (best,), label in zip(predictions, labels, strict=True)]
            assert hits == flips.hits(assessor.saved.bias[world]).tolist()

    def test_it_judges_every_unseen_pairs_feasibility(self, make: MakeModel, task: Dataset) -> None:
        table = feasibility(make({}).name_features(), task.vocabulary.seen)
        assert table.shape == (4, 4)
        assert (table.abs() < 1).sum() == sum(map(len, UNSEEN.values()))

    def test_its_defaults_and_search_space_are_valid(self, make: MakeModel) -> None:
        config = type(make({}).settings.model)()
        settings = Settings(model=config).replace(config.defaults)
        for key, domain in config.search_space().items():
            assert settings.flat()[key] in domain
            assert all(settings.replace({key: value}).flat()[key] == value for value in domain.corners)


class _StopsAfterOne(Reporter):
    def epoch(self, epoch: Epoch) -> bool:
        return False


def _train(model: Model[Any], task: Dataset, folder: Path, reporter: Reporter | None = None) -> list[Epoch]:
    splits = task.splits["train"], task.splits["val"]
    return train(model, *splits, folder, reporter or Reporter(), latest_checkpoint(folder))


@torch.no_grad()
def _scores(model: Model[Any], task: Dataset, at_once: int = 1000) -> Tensor:
    test = task.splits["test"]
    candidates = model.embed_pairs(test.pairs)
    return torch.cat([model.score(part, candidates) for part in Features(model, test)[:].split(at_once)])
