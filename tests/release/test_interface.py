"""The release's flags, JSON keys and public names are all still there. Adding to them is allowed."""

import re
from pathlib import Path

import pytest
import torch

import czsl_models
from czsl_models.eva import EvaConfig
from czsl_models.extend import load_extractor
from czsl_models.scen import ScenConfig
from tests.release.commands import output_of, read_json
from tests.release.interface import broken_promises, describe_flags, describe_name, describe_outputs

FLAGS, KEYS, NAMES = (
    read_json(Path(__file__).with_name("interface") / f"{kind}.json") for kind in ("flags", "keys", "names")
)
TRAINING = ("sweep", "train", "ablate", "reproduce", "compare", "fit")
SHARED_FLAGS = "every command that trains"
COMMANDS = [command for command in FLAGS if command != SHARED_FLAGS]
BREAKS = ("sweep.json", "study.json")  # the files that a run no longer has
# Beside --train.least-steps, the flags whose defaults have changed since 0.2.0, by their commands' last word.
NEW_DEFAULTS = {"doctor": ["--backbone"], "csp": ["--train.learning-rate", "--model.token-dropout"]}
# The keys that the changelog names as gone: from any output, and from a fit's.
KEY_BREAKS = re.compile(
    r"\.fit\.seen_in_halves|\.refit\b|\.reliability(\.seen|: no longer 'seen')"
    r"|.*: no longer '(seen_in_halves|refit|seen_temperature|reading)'"
)
NOT_IN_A_FIT = ("seeds", "metric", "word_vectors", "seen_share", "unseen_share", "other_state_columns")
FIT_KEY_BREAKS = re.compile(
    r"\.(trials|rows\[\]|selected|published|folds)\b|\.rows\[\][.:]|\.fingerprints: no longer '(fold|word|groups)"
    rf"|\.(config)?: no longer '({'|'.join(NOT_IN_A_FIT)}|study|folds|scales|published|notes|baseline|selected)'"
)
FIT_FILES = ("fit/trials/", "fit/validation/", "fit/folds/", "fit/results.")  # of its trials, which it no longer runs


@pytest.fixture(scope="module")
def outputs(tmp_path_factory, data, clip):
    return describe_outputs(tmp_path_factory.mktemp("outputs"), data, clip)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags_and_their_defaults(command):
    released = (FLAGS[SHARED_FLAGS] if command.startswith(TRAINING) else {}) | FLAGS[command]
    if command.startswith("fit"):  # its first model is now stack, whose shrinkage is always a number
        released["--model.shrinkage"] = []
        for name in ("recipe", *NOT_IN_A_FIT, "data", "split_column"):  # the last two work, and are not in the help
            del released["--" + name.replace("_", "-")]
        command += " stack gda eva"
    if command.startswith(("fit", "data", "evaluate")) and "--state-column" in released:  # it may now be repeated
        released["--state-column"] = []
    for flag in ("--train.least-steps", *NEW_DEFAULTS.get(command.split()[-1], ())):
        if flag in released:
            released[flag] = [fact for fact in released[flag] if not fact.startswith("default ")]
    assert broken_promises(released, describe_flags(command)) == []


def test_czsl_lists_its_commands_and_gives_its_version():
    assert {command.split()[0] for command in COMMANDS} <= set(output_of("--help").split())
    assert output_of("--version").split(".")[0].isdigit()


@pytest.mark.parametrize(
    "output", [name for name in KEYS if not (name.endswith((*BREAKS, "files of a run")) or name.startswith(FIT_FILES))]
)
def test_json_keeps_its_keys(outputs, output):
    faults = broken_promises(KEYS[output], outputs[output])
    if output.startswith("fit"):
        faults = [fault for fault in faults if not FIT_KEY_BREAKS.match(fault)]
    assert [each for each in faults if not KEY_BREAKS.match(each)] == []


def test_a_run_keeps_its_files_but_for_those_that_the_changelog_names(outputs):
    released = KEYS["files of a run"]
    of_a_fit = [name for name in released["fit"] if not f"fit/{name}".startswith(FIT_FILES)]
    faults = broken_promises(released | {"fit": of_a_fit}, outputs["files of a run"])
    assert {fault.partition(": ")[2] for fault in faults} == {f"no longer {name!r}" for name in BREAKS}
    assert all(name in (Path(__file__).parents[2] / "CHANGELOG.md").read_text() for name in BREAKS)


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_keeps_its_parameters_and_members(name):
    faults = broken_promises(NAMES[name], describe_name(name, NAMES[name]))
    assert [
        each for each in faults if not (name == "czsl:fit" and each.startswith('(models): no longer "default'))
    ] == []


def test_a_loaded_model_keeps_its_members(format_1):
    model = czsl_models.load(path=format_1 / "sweep/best", device="cpu", backbone=f"local-dir:{format_1}/clip")
    assert (model.states, model.objects) == (("blue", "green", "red"), ("bars", "dots", "stripes"))
    pictures = [format_1 / "data/1.png"]
    [found] = model.predict(images=pictures, top=9, candidates=[("red", "stripes"), ("red", "bars")])
    assert {(each.state, each.object, each.seen) for each in found} == {
        ("red", "stripes", True),
        ("red", "bars", False),
    }
    assert sum(each.probability for each in found) == pytest.approx(1)
    assert model.predict(pictures) == model.predict(pictures, 3, "feasible")


def test_an_extractor_keeps_its_members(clip):
    extractor = load_extractor(clip, None, torch.device("cpu"))
    assert (extractor.width, extractor.info.size) == (24, 16)


def test_the_configs_keep_their_search_spaces():
    choice, between = czsl_models.Choice, czsl_models.Range
    eva = {
        "model.rank": choice(8, 16, 32, 64, 128),
        "model.top_k": choice(0, 1, 2, 4, 8),
        "model.affinity_weight": between(0, 1),
        "model.primitive_weight": between(0.1, 2, log=True),
        "model.variant_weight": between(0.01, 1, log=True),
        "model.fusion_weight": between(0, 1),
    }
    scen = {
        "model.transition_weight": between(0.001, 1, log=True),
        "model.negatives": choice(5, 10, 20, 40),
        "model.state_temperature": between(0.03, 1, log=True),
        "model.object_temperature": between(0.03, 1, log=True),
    }
    assert eva.items() <= EvaConfig().search_space().items()
    assert scen.items() <= ScenConfig().search_space().items()


@pytest.mark.parametrize(
    ("current", "faults"),
    [
        ({"--a": ["default 1", "takes 2"], "--b": [], "--new": ["default 0"]}, []),
        ({"--b": ["required"]}, ["--a: gone"]),
        ({"--a": ["default 2"], "--b": ["required"]}, ["--a: no longer 'default 1'"]),
        ({"--a": ["default 1"], "--b": ["required"], "--new": ["required"]}, ["--new: now required"]),
    ],
)
def test_only_what_breaks_a_user_counts_as_a_change(current, faults):
    assert broken_promises({"--a": ["default 1"], "--b": ["required"]}, current) == faults
