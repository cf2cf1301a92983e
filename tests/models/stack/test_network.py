from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import czsl
from czsl_models import InputError
from czsl_models.core.encoding import FEATURES, compute_joined, middle_blocks
from czsl_models.core.inputs import as_tensor
from czsl_models.data.splits.folds import subset
from czsl_models.evaluation.scoring import Features
from czsl_models.inference.prediction import Predictor
from czsl_models.saved.model import SavedModel
from czsl_models.training.loop import validate
from tests.models.baselines.test_gda import plain_scores
from tests.platform.commands import read_json
from tests.small import encoded_pictures


@pytest.fixture
def fitted(make_model, dataset):
    def fit(train=None, others=(), **config):
        model = make_model({"model": {"name": "stack", **config}, **dict(others)})
        model.prepare(train or dataset.splits["train"])
        return model

    return fit


def scores(model, split):
    return model.score(Features(model, split)[:], model.embed_pairs(model.vocabulary.grid()))


def test_a_member_alone_is_the_plain_formula_of_gda_on_its_centred_view(fitted, dataset):
    model, train, test = fitted(), dataset.splits["train"], dataset.splits["test"]
    width = model.extractor.block_widths[0]
    view, scored = (F.normalize(as_tensor(model.inputs(each))[:, -width:]) for each in (train, test))
    centre, pairs = view.mean(0), dataset.vocabulary.grid()
    expected = plain_scores((view - centre).numpy(), train.labels, (scored - centre).numpy(), pairs, 0.4)
    (alone,) = (each.alone for each in model.members() if each.name == "block 1 spread")
    torch.testing.assert_close(scores(alone, test), torch.tensor(expected).log_softmax(1).float(), atol=1e-2, rtol=1e-3)


def test_the_text_member_alone_is_zero_shot_on_centred_features(fitted, make_model, dataset):
    model, zero_shot, test = fitted(), make_model({"model": {"name": "zero-shot"}}), dataset.splits["test"]
    cosines = (Features(zero_shot, test)[:] - model.text_member.mean) @ zero_shot.embed_pairs(
        dataset.vocabulary.grid()
    ).T
    torch.testing.assert_close(scores(model.members()[-1].alone, test), cosines.log_softmax(1))


@pytest.mark.parametrize(
    ("depth", "count", "expected"),
    [(12, 5, [2, 4, 6, 8, 10]), (5, 5, [1, 2, 3, 4, 5]), (1, 5, [1]), (0, 5, []), (9, 0, [])],
)
def test_the_blocks_are_evenly_spaced(depth, count, expected):
    assert [each.depth for each in middle_blocks(depth, count)] == expected


@pytest.mark.parametrize("backbone", ["resnet18.a1_in1k", "facebook/dinov2-small"])
def test_an_image_network_gives_its_blocks_in_one_pass_and_no_text(fitted, dataset, backbone, empty_cache):
    with encoded_pictures() as count:
        model = fitted(others={"backbone": backbone, "pictures.size": 42})
        assert count() == len(dataset.splits["train"])
    assert [each.name for each in model.members()][-1].startswith("block")
    assert len(model.members()) == 11
    assert validate(model, dataset.splits["val"]).seen > 50
    pictures = torch.randint(256, (2, 3, 42, 42), dtype=torch.uint8)
    torch.testing.assert_close(compute_joined(model.extractor, [FEATURES], pictures), model.extractor.encode(pictures))
    with pytest.raises(InputError, match="knows only the names"):
        model.with_names(["mauve"], [])
    with pytest.raises(InputError, match="no text tower that is aligned"):
        fitted(others={"backbone": backbone, "pictures.size": 42}, text="names")


@pytest.mark.parametrize("text", ["pairs", "names"])
def test_new_words_differ_by_their_text(fitted, data, text):
    predictor = Predictor(SavedModel(fitted(text=text), {"closed": 0}))
    known = [("red", "dots"), ("blue", "dots")]
    (before,), (after,) = (
        predictor.predict([data / "1.png"], 4, pairs)
        for pairs in (known, [*known, ("mauve", "dots"), ("teal", "dots")])
    )
    old, new = ({each.state: np.log(each.probability) for each in found} for found in (before, after))
    assert new["red"] - new["blue"] == pytest.approx(old["red"] - old["blue"], abs=2e-5)
    assert new["mauve"] != new["teal"]


def test_one_picture_for_each_name_gives_equal_weights_and_says_so(fitted, dataset, caplog):
    train = dataset.splits["train"]
    model = fitted(
        few := subset(train, [train.labels.index((name, name)) for name in (0, 1, 2) if (name, name) in train.pairs])
    )
    assert "equal weights, since it could hold out only 0 pictures" in caplog.text
    assert scores(model, few).argmax(1).tolist() == [4 * state for state, _ in few.labels]
    assert scores(model, dataset.splits["test"]).isfinite().all()


def test_the_weights_are_fitted_even_if_no_picture_of_a_seen_pair_can_be_held_out(fitted, dataset):
    train = dataset.splits["train"]
    *others, text = (each.states for each in fitted(replace(train, groups=("one",) * len(train))).members())
    assert max(others) > 1.2 * text  # the random text tower knows nothing


def test_views_that_are_constant_get_no_weight(fitted, dataset):
    train = dataset.splits["train"]
    model = fitted(replace(train, paths=train.paths[:1] * len(train), digests=train.digests[:1] * len(train)))
    assert not model.weights.any()
    assert scores(model, dataset.splits["test"]).isfinite().all()


def test_the_report_has_each_members_weight_and_figure(small_keywords, tmp_path):
    run = czsl.train("stack", **small_keywords, out=tmp_path / "run")
    members = read_json(run.folder / "insights.json")["members"]
    assert [each["name"] for each in members] == ["last feature", "block 1 mean", "block 1 spread", "text"]
    assert members[0]["val"] > members[-1]["val"]  # the random text tower knows nothing
    assert members[0]["states"] > members[-1]["states"] > 0
    assert 'alt="Members"' in (run.folder / "report.html").read_text()
