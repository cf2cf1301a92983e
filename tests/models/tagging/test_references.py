"""What a shipped model keeps of its training pictures."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import czsl_models
from czsl_models.core.settings import Settings
from czsl_models.data.config import TableConfig
from czsl_models.data.load import load_table
from czsl_models.saved.model import save_model
from czsl_models.saved.tagger import GROUPS_IN_A_MEAN, reference_means
from czsl_models.saved.tagging_results import NO_SHOTS
from czsl_models.tagging.shipping import cross_validate, final_rules, ship
from czsl_models.tagging.training import embed, first_pairs
from tests.catalogue import COLUMNS, HEADER, catalogue_rows, write_rows
from tests.small import CPU


@pytest.mark.parametrize("count", [3, 8, 15, 16, 100])
def test_each_group_has_an_equal_share_of_one_mean_of_eight_or_more(count):
    """The groups lie along the axes, so a mean's coordinates are their shares. The first is a burst of 20."""
    pictures = torch.eye(count)[[0] * 19 + list(range(count))]
    means = reference_means(pictures, [range(20), *([row] for row in range(20, len(pictures)))])
    members = means > 0
    assert members.sum(0).tolist() == [1] * count
    assert members.sum(1).min() >= min(count, GROUPS_IN_A_MEAN)
    torch.testing.assert_close(means, F.normalize(members.float()))


def test_like_pictures_share_a_mean():
    random = torch.Generator().manual_seed(0)
    centres = torch.eye(16)[:5]
    pictures = F.normalize(centres.repeat(GROUPS_IN_A_MEAN, 1) + 0.05 * torch.randn(40, 16, generator=random))
    means = reference_means(pictures, [[row] for row in range(40)])
    assert (centres @ means.T).amax(1).min() > 0.99


@pytest.mark.parametrize(("count", "group_size", "means"), [(10, 1, 0), (24, 1, 3), (24, 8, 1), (100, 1, 12)])
def test_a_saved_model_holds_no_pictures_feature(clip, tmp_path, count, group_size, means):
    rows = [[*row, f"group {number // group_size}"] for number, row in enumerate(catalogue_rows(tmp_path, count))]
    table = write_rows(tmp_path / "labels.csv", rows, (*HEADER, "group"))
    data = load_table(TableConfig(data=str(table), **COLUMNS))
    settings = Settings.parse({"model": {"name": "stack", "text": "none"}, "backbone": clip})
    validation = cross_validate([settings], data, CPU)
    saved = ship(settings, data, final_rules(data, validation, NO_SHOTS, {}), CPU)
    save_model(saved, tmp_path / "model")

    tensors, features = (
        load_file(tmp_path / "model/weights.safetensors"),
        embed(saved.model, first_pairs(data)[0]).appearances,
    )
    assert len(tensors["tagger/references"]) == means
    stored = torch.cat(
        [tensor.view(-1, 24) for tensor in tensors.values() if tensor.shape[-1] == 24 and tensor.is_floating_point()]
    )
    between_pictures = torch.cdist(features, features).fill_diagonal_(np.inf).min()
    assert torch.cdist(F.normalize(stored), features).min() > between_pictures / 4
    unfamiliar = czsl_models.load(tmp_path / "model").tag([rows[0][0]])["unfamiliar"]
    assert unfamiliar.isna().all() == (means == 0)
