"""How many pictures a run encodes."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import czsl
from czsl_models.data.store import usage
from czsl_platform import main
from tests.small import encoded_pictures

pytestmark = pytest.mark.usefixtures("empty_cache", "_without_mlflow_results")

PICTURES = 122


def test_a_sweep_after_a_fit_encodes_nothing_and_a_grown_set_only_its_new_pictures(small, siglip, data, tmp_path):
    photos = shutil.copytree(data, tmp_path / "photos")
    settings = small["settings"] | {"pictures.size": 16, "model.image_blocks": 1}
    keywords = small | {"data": photos, "backbone": siglip, "epochs": 1, "settings": settings}
    with encoded_pictures() as count:
        czsl.fit(models=["gda", "eva"], **keywords, folds=3)
        assert count() == 2 * PICTURES + 2  # their mirror images too, and a white and a grey picture
        czsl.sweep("eva", **keywords, trials=1)
        assert count() == 2 * PICTURES + 2
    before = sum(size for (_, kind), size in usage().items() if kind != "prompts")
    with (photos / "labels.csv").open("a", newline="") as table:
        for number, noise in enumerate(np.random.default_rng(0).integers(256, size=(6, 16, 16, 3), dtype=np.uint8)):
            Image.fromarray(noise).save(photos / f"new-{number}.png")
            csv.writer(table).writerow([f"new-{number}.png", "red", "stripes", "train"])
    with encoded_pictures() as count:
        czsl.train("eva", **keywords)
    assert count() == 2 * 6
    assert 1.04 < sum(size for (_, kind), size in usage().items() if kind != "prompts") / before < 1.08


def test_the_cache_is_shown_by_backbone_and_kind_and_cleared(small, clip, capsys):
    czsl.train("gda", **small)
    assert main(["cache", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    sizes = {(each["backbone"], each["kind"]): each["bytes"] for each in shown["computed"]}
    assert (sizes.keys(), sum(sizes.values())) == ({(clip, "features"), (clip, "token moments")}, shown["bytes"])
    assert (main(["cache"]), "features" in capsys.readouterr().out) == (0, True)
    assert (main(["cache", "clear"]), "holds 0 bytes" in capsys.readouterr().out, usage()) == (0, True, {})
