from dataclasses import replace
from functools import partial

import pytest
import ray
import torch

from czsl_models import Choice, Range
from czsl_models.core.results import DEFAULT_METRIC
from czsl_models.core.settings import inference_variants
from czsl_models.evaluation.assessor import Assessor
from czsl_models.io.budget import UNLIMITED
from czsl_models.io.files import pack, unpacked
from czsl_models.saved.model import SavedModel, load_model, save_model
from czsl_models.training.loop import Reporter, train, validate
from czsl_platform.cluster.connection import connect
from czsl_platform.cluster.file_server import serving_files
from czsl_platform.cluster.placement import Placement
from czsl_platform.execution.evaluator import Evaluator
from czsl_platform.execution.job import Job
from czsl_platform.execution.on_ray.mailbox import open_mailbox
from czsl_platform.execution.on_ray.pool_actors import PoolActors
from czsl_platform.runs.records import TrialSpec
from tests.small import CPU

BETA = "model.fusion_weight"
TRIAL = TrialSpec(id=0, row="eva", fold=None, seed=0, params={})


@pytest.mark.parametrize(
    ("space", "expected"),
    [({}, {0.5}), ({BETA: Range(0.25, 0.45)}, {0.5, 0.3, 0.4}), ({BETA: Choice(0.5, 2.0)}, {0.5, 2.0})],
)
def test_beta_is_tuned_only_as_far_as_it_is_searched(make_model, space, expected):
    variants = inference_variants(make_model().settings, space)
    assert variants[0].model.fusion_weight == 0.5
    assert {each.model.fusion_weight for each in variants} == expected


def test_the_best_beta_on_validation_is_saved_with_its_bias(make_model, dataset, tmp_path):
    model, val = make_model({"epochs": 2}), dataset.splits["val"]
    train(model, dataset.splits["train"], val, tmp_path, Reporter())
    with torch.no_grad():
        model.log_tau.copy_(torch.tensor([3.0, -3.0]))  # so that beta matters
    models = {step / 10: model.with_settings(model.settings.replace({BETA: step / 10})) for step in range(11)}
    areas = {beta: validate(each, val).auc_exact for beta, each in models.items()}
    assert min(areas.values()) < max(areas.values())
    save_model(SavedModel(models[min(areas, key=areas.get)], {}), tmp_path)

    job = Job(model.settings, DEFAULT_METRIC, {BETA: Range(0.0, 1.0)}, {None: dataset})
    tuned = Evaluator(job, Placement(1, torch.get_num_threads(), 0, 1)).evaluate(TRIAL, pack(tmp_path))
    with unpacked(tuned.model) as folder:
        saved = load_model(folder, CPU)
    assert tuned.result.params == {BETA: max(areas, key=areas.get)} == {BETA: saved.model.config.fusion_weight}
    assert tuned.result.test == Assessor(saved, dataset).test().results
    assert saved.bias["closed"] == validate(saved.model, val).bias


@pytest.mark.slow
def test_an_actor_with_large_data_starts_again_after_it_is_killed(address, make_model, dataset, capfd):
    large = replace(dataset, name="x" * 10**6)
    tasks = [lambda: partial(Evaluator.evaluate, trial=TRIAL, model=None)]
    with connect(address), serving_files() as origin, open_mailbox() as mailbox:
        job = Job(make_model().settings, DEFAULT_METRIC, {}, {None: large}).with_origin(origin)
        with PoolActors(job, Evaluator, Placement(1, 1, 0, 1), mailbox.new_queue()) as evaluators:
            evaluators.grow_to(1)
            (before,) = evaluators.run(tasks, UNLIMITED)
            ray.kill(evaluators.actors[0], no_restart=False)
            (after,) = evaluators.run(tasks, UNLIMITED)
    assert after.result.test == before.result.test
    assert "max_restarts" not in capfd.readouterr().err
