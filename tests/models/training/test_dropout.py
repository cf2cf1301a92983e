import numpy as np
import pytest
import torch
from torch import nn

from czsl_models.baselines.probe import Probe
from czsl_models.core import distributed
from czsl_models.core.model_config import register_model
from czsl_models.extend import SharedDropout
from czsl_models.training.batches import Batches
from czsl_models.training.update import Updater, effect_of_passes


class Masked(Probe):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.dropouts = nn.ModuleList([nn.Dropout(0.5), SharedDropout(0.5), SharedDropout(0.5)])
        self.masks = []

    def forward(self, batch):
        self.masks.append([tuple(dropout(torch.ones(64)).tolist()) for dropout in self.dropouts])
        return super().forward(batch)


def test_each_pass_and_worker_has_its_own_masks_for_pictures_and_all_have_one_for_a_table(
    make_model, dataset, monkeypatch
):
    def masks(step, worker):
        model = make_model({"model": {"name": register_model(Masked)}, "train.accumulation": 2}).train()
        passes = Batches(model, dataset.splits["train"]).passes(np.arange(8), 1)
        with monkeypatch.context() as patch:
            patch.setattr(distributed, "rank", lambda: worker)
            Updater(model, steps=4).step(step, passes)
        return model.masks

    of_pictures, of_table, of_another = map(set, zip(*masks(0, 0), *masks(0, 1), strict=True))
    assert (len(of_pictures), len(of_table), len(of_another)) == (4, 1, 1)
    assert len(of_pictures | of_table | of_another) == 6
    assert set(*of_table) == {0, 2}
    assert masks(0, 1) == masks(0, 1)
    assert not {*masks(0, 0)[0]} & {*masks(1, 0)[0]}


@pytest.mark.parametrize(
    ("model", "effect"),
    [
        ({"name": "eva", "token_dropout": 0.3}, None),
        ({"name": "csp", "token_dropout": 0.3}, None),
        ({"name": "scen"}, None),
        ({"name": "cams"}, "dropout masks"),
        ({"name": "dfsp"}, "dropout masks"),
        ({"name": "dfsp", "fusion_dropout": 0}, None),
        ({"name": "troika"}, "dropout masks and batch statistics"),
    ],
)
def test_it_is_known_whose_update_depends_on_the_passes(make_model, model, effect):
    assert effect_of_passes(make_model({"model": model})) == effect
