"""The only module that knows what earlier releases stored. It turns their records into today's as they are read.

Two releases wrote format 1 of run folders, saved models and splits: 8d9bf29, and then d56e5a9, which added keys to it.
Nothing here changes a file.
"""

import json
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, deserialize

from czsl_models.errors import DamagedFileError, InputError
from czsl_models.io.checksums import CHECKSUM, digest

Json = dict[str, Any]
Read = Callable[[str], Json]  # a run's file as it is stored, by its name in the run's folder

REPLACED_FILES = ("sweep.json", "study.json")  # by `spec.json`
NOT_IN_A_FIT = ("metric", "word_vectors", "seeds", "folds", "seen_share", "unseen_share", "other_state_columns")
EARLIER_DEFAULTS: dict[str, tuple[object, ...]] = {  # of some model or recipe. A file that lacks one means its first
    "pictures.crop": ("center",),
    "pictures.resample": ("bicubic",),
    "pictures.precision": ("float32",),
    "model.middle_blocks": (0,),
    "model.image_adapter_factor": (1.0,),
    "model.logit_scale": (None,),
    "model.whitening": (False,),
    "model.feature_dropout": (0.0,),
    "model.token_dropout": (0.0,),
    "train.learning_rate": (3e-4,),
    "train.least_steps": (1, 8),
}
CACHED_FILES = (  # never read, and removed in their turn: a folder of the cache, and the patterns of the names below it
    ("arrays", "[0-9a-f]{64}", r"array\.bin"),
    ("tokens", "[0-9a-f]{64}", r"array\.bin"),
    ("prompts", r"[0-9a-f]{16,}-.*-(cpu|cuda|mps)\.db"),
)


def earlier_defaults(stored: Json, now: Json, given: Container[str]) -> Json:
    """The settings that a run keeps when it is repeated, although their defaults may have changed."""
    kept = {"backbone": stored["backbone"]} if now["backbone"] == "auto" else {}
    for name, earlier in EARLIER_DEFAULTS.items():
        value = stored.get(name, earlier[0])
        if name in now and name not in given and value in earlier:
            kept[name] = value
    return kept


def without_later_defaults(models: dict[str, Json], stored: dict[str, Json], given: Container[str]) -> dict[str, Json]:
    """Each compared model's own settings, with the defaults and the backbone that it had when the comparison began."""
    changed = {name for name in ("backbone", *EARLIER_DEFAULTS) if name not in given}
    kept = {}
    for model, today in models.items():
        kept[model] = {name: value for name, value in today.items() if name not in changed}
        kept[model] |= {name: value for name, value in stored.get(model, today).items() if name in changed}
    return kept


def model_description(stored: Json) -> Json:
    """A saved model's `model.json`, with today's keys. Format 3 added those of a tagger, and 5 its kinds of column."""
    if stored["format_version"] in (3, 4) and stored["rules"]:
        return stored | {"rules": stored["rules"] | {"columns": _columns(stored)}}
    if stored["format_version"] > 1:
        return stored
    config = stored["config"]
    backbone = stored.get("backbone") or {}
    asked = config.get("pictures", {}).get("size")
    ignored_size = bool(backbone.get("architecture")) and asked != backbone.get("size")
    stored = stored | {"format_version": 2, "config": _with_its_preprocessing(config, ignored_size)}
    absent = {"default_world": "feasible", "temperature": 1.0, "is_refit": False}
    return absent | dict.fromkeys(("threshold", "data_fingerprint", "closed_pairs")) | stored


def _columns(stored: Json) -> list[Json]:
    """Before format 5, a tagger had one or more attributes and then the object, each with one value a picture."""
    vocabularies = [stored["vocabulary"], *stored["other_vocabularies"]]
    names = [*(vocabulary["states"] for vocabulary in vocabularies), stored["vocabulary"]["objects"]]
    named = zip(stored["rules"]["headers"], names, strict=False)
    return [{"header": header, "kind": "one", "names": of_column} for header, of_column in named]


def holds_single_pictures(stored: Json) -> bool:
    """Whether a saved model's references are training pictures' own features. Since format 4, each is a mean."""
    return stored["format_version"] == 3 and stored["rules"] is not None


def _with_its_preprocessing(config: Json, ignored_size: bool) -> Json:
    """Format 1 always resized with a bicubic filter and encoded in float32. It gave SigLIP 2 NaFlex its own size."""
    kept: Json = {"resample": "bicubic", "precision": "float32"}
    if ignored_size:
        kept["size"] = None
    return config | {"pictures": config.get("pictures", {}) | kept}


def _is_naflex(backbone: str) -> bool:
    described = backbone.lower()
    if backbone.startswith("local-dir:"):
        with suppress(OSError, ValueError):
            described = Path(backbone.removeprefix("local-dir:"), "open_clip_config.json").read_text(encoding="utf-8")
    return "naflex" in described and "siglip" in described


def weights_digest(description: Json, weights: bytes) -> str | None:
    """The digest that a model's weights must have. 8d9bf29 stored none, so any well-formed file passes."""
    if "weights_sha256" in description:
        return str(description["weights_sha256"])
    with suppress(SafetensorError):
        deserialize(weights)
        return digest(weights)
    return None


def check_copies_agree(best: Path, trial: Path) -> None:
    """Damage to weights that have no digest shows only in that a winner's two copies differ."""
    with suppress(OSError):
        description = (best / "model.json").read_bytes()
        if b"weights_sha256" in description or description != (trial / "model.json").read_bytes():
            return
        first, second = ((place / "weights.safetensors").read_bytes() for place in (best, trial))
        if first != second and weights_digest({}, first) and weights_digest({}, second):
            raise InputError(
                f"{best / 'weights.safetensors'} and {trial / 'weights.safetensors'} should be equal, so one of them "
                "is damaged. `czsl evaluate` shows which gives the summary's figures. Delete the other, and a resume "
                "repairs it."
            )


def epoch(stored: Json) -> Json:
    """An epoch of a trial or a checkpoint. In 8d9bf29, the closed world's `auc_exact` selected every run."""
    return {"score": stored["val"]["auc_exact"]} | stored


def run_file(folder: Path, name: str, read: Read) -> Json:
    """A JSON file of a run, with today's keys. Each file states its own format, so a folder may hold several."""
    stored = _in_format_2(folder, name, read)
    if stored["format_version"] > 2 or stored.get("kind") != "fit":  # format 3 changed only a fit's files
        return stored
    if name == "spec.json":  # its data and folds were hashed otherwise, and it has stored nothing that they decide
        backbones = {key: value for key, value in stored["fingerprints"].items() if key.startswith("backbone")}
        return stored | {"config": _fit_config(stored["config"]), "fingerprints": backbones}
    if name == "summary.json":
        first, *others = stored["expected"].get("labels") or ("state", "object")
        is_first_format = read(name)["format_version"] == 1
        cut = dict.fromkeys(_cut_models(folder, read) if is_first_format else (), "--time-budget cut its folds")
        results = stored["fit"] | {"left_out": cut | stored["fit"]["left_out"]}  # so that a resume finishes that model
        return stored | {"expected": {"overall": [first, others[-1]]} | stored["expected"], "fit": results}
    return stored


def _cut_models(folder: Path, read: Read) -> list[str]:
    """Those of a format 1 fit that have an unfinished trial. That release ranked them all the same."""
    names = [path.relative_to(folder).as_posix() for path in sorted(folder.glob("trials/*/trial.json"))]
    trials = [_in_format_2(folder, name, read) for name in names]
    return [trial["row"] for trial in trials if trial["status"] == "interrupted"]


def fit_config_file(values: Json) -> Json:
    """A fit's `--config`, which may be an earlier run's config.json. A file that a user wrote has no version."""
    return _fit_config(values) if values.get("format_version", 3) < 3 else values


def _fit_config(stored: Json) -> Json:
    """A fit's config in format 1 or 2, when it had an experiment's settings, and `folds` counted its trials."""
    config = {key: value for key, value in stored.items() if key not in NOT_IN_A_FIT}
    states = [stored.get("state_column"), *stored.get("other_state_columns", ())]
    return config | {"state_column": [column for column in states if column is not None]}


def comparison_in_fit(summary: Json) -> Json | None:
    """Before format 3, a fit could also run trials on folds of pairs. Their results, as a comparison's summary."""
    has_figures = any(row["trials"] for row in summary.get("rows", ()))
    return summary | {"kind": "compare"} if has_figures else None


def _in_format_2(folder: Path, name: str, read: Read) -> Json:
    if name == "spec.json" and not (folder / name).exists() and read("config.json")["format_version"] == 1:
        return _spec(folder, read)
    stored = read(name)
    if stored["format_version"] > 1:
        return stored
    match Path(name).name:
        case "run.json":
            stored |= {"folder": stored.get("folder") or str(_last_place(folder, stored, read))}
        case "trial.json":
            stored = _trial(stored, _in_format_2(folder, "spec.json", read))
        case "results.json":
            stored = {"seconds": 0} | _result(stored)
        case "summary.json":
            stored = _summary(stored, _in_format_2(folder, "spec.json", read))
    return {key: value for key, value in stored.items() if key != CHECKSUM} | {"format_version": 2}


def _spec(folder: Path, read: Read) -> Json:
    """Format 1 had no spec.json, and stored no kind. But each command's config has keys of its own."""
    config = {key: value for key, value in read("config.json").items() if key != "format_version"}
    model = config["model"]["name"]
    is_study = "seeds" in config
    stored = {}
    if is_study:
        stored = read("study.json")
    elif (folder / "sweep.json").exists():
        stored = read("sweep.json")

    if "top" in config:
        kind, subject = "sweep", model
        config = {"sampler": "tpe", "scheduler": "asha"} | config
    elif not is_study:
        kind, subject = "train", model
    elif stored["study"] in ("compare", "fit"):
        kind, subject = stored["study"], " ".join(config["models"])
    else:
        kind = "ablate" if "vary" in config else "reproduce"
        subject = stored["study"]

    fingerprints = {key: value for key, value in stored.items() if "_fingerprint" in key or "_architectures" in key}
    config |= stored.get("settings", {})
    rows = {row["label"]: row["params"] for row in stored["rows"]} if is_study else {model: {}}
    ignored_size = all(_is_naflex(params.get("backbone", config["backbone"])) for params in rows.values())
    return {
        "format_version": 2,
        "kind": kind,
        "subject": subject,
        "config": _with_its_preprocessing(config, ignored_size),
        "rows": rows,
        "fingerprints": {"data_fingerprint": read("run.json")["data"]["fingerprint"]} | fingerprints,
    }


def _trial(stored: Json, spec: Json) -> Json:
    """Format 1 numbered trials by seed, then fold, then row. It marked one that a fit's budget cut as `stopped`."""
    labels = list(spec["rows"])
    folds = spec["config"].get("folds")
    rest, row = divmod(stored["id"], len(labels))
    added = {
        "row": labels[row],
        "fold": rest % folds if folds else None,
        "seed": stored["params"].get("seed", spec["config"]["seed"]),
        "score": stored.get("score", stored["val_auc"]),
    }
    if "history" in stored:
        added["history"] = list(map(epoch, stored["history"]))
    if spec["kind"] == "fit" and stored["status"] == "stopped":
        added["status"] = "interrupted"
    return stored | added


def _result(stored: Json) -> Json:
    return {"params": {}, "default_world": "feasible", "temperature": 1.0} | stored


def _summary(stored: Json, spec: Json) -> Json:
    """Format 1 had one shape for sweeps and another for studies."""
    summary: Json = {"metric": "closed/auc_exact", "storage": None, "trials": [], "folds": []} | stored
    summary |= {"kind": spec["kind"], "trials": [_trial(trial, spec) for trial in summary["trials"]]}
    if "best" not in stored:
        return summary | {"baselines": [stored["baseline"]] if stored.get("baseline") else []}
    best = _result(stored["best"])
    return summary | {
        "study": stored["model"],
        "backbones": [stored["backbone"]],
        "seeds": [spec["config"]["seed"]],
        "best": best,
        "top": list(map(_result, stored["top"])),
        "untrained": _result(stored["untrained"]),
        "rows": [_row(stored["model"], best)],
        "baselines": [_row("gda", stored["gda"])] if stored.get("gda") else [],
    }


def _row(label: str, result: Json) -> Json:
    about = ("split", "world", "scale")
    val, test = (
        {world: {key: figures[key] for key in figures if key not in about} for world, figures in result[split].items()}
        for split in ("val", "test")
    )
    return {
        "label": label,
        "params": result["params"],
        "trials": [result["trial"]] if "trial" in result else [],
        "val": val,
        "test": test,
        "predict": test[result["default_world"]]["at_saved_bias"],
        "behind_best": result.get("behind_best"),
    }


def _last_place(folder: Path, info: Json, read: Read) -> Path:
    """8d9bf29 recorded a run's folder only in its summary.

    Without one, a neighbour with the run's id is its original if that says so, or if its run.json was made earlier.
    """
    with suppress(DamagedFileError, KeyError):
        return Path(read("summary.json")["folder"])
    made = (folder / "run.json").stat().st_ctime_ns
    for file in folder.parent.glob("*/run.json") if info.get("id") else ():
        with suppress(OSError, ValueError, KeyError, TypeError):
            other = json.loads(file.read_bytes())
            if other["id"] == info["id"] and (file.stat().st_ctime_ns < made or other["folder"] == str(file.parent)):
                return file.parent
    return folder
