"""The code of a logged model. MLflow copies this file, and runs it where only `czsl_models` may be at hand."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext  # type: ignore[attr-defined]

import czsl_models
from czsl_models.data.images import PictureError, decode_picture


class Served(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self._predictor = czsl_models.load(Path(__file__).parent / "artifacts/saved")

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """A row for each picture. One that cannot be read gets an error in place of predictions."""
        rows: list[dict[str, Any]] = [
            {"predictions": [], "error": None, "labels": {}, "unfamiliar": None, "accepted": None}
            for _ in range(len(model_input))
        ]

        def readable_pixels() -> Iterator[np.ndarray]:
            for row, content in zip(rows, map(bytes, model_input["image"]), strict=True):
                try:
                    yield self._predictor.pixels(decode_picture(Path(), content))
                except PictureError as error:
                    row["error"] = error.reason

        precision = params["precision"] or None
        try:
            answers = self._predictor.answer_pixels(readable_pixels(), params["top"], params["world"], precision)
        except czsl_models.InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        self._predictor.warn_of_unreached(precision)
        readable_rows = [row for row in rows if not row["error"]]
        for row, answer in zip(readable_rows, answers, strict=True):
            row |= asdict(answer)
        warning = self._predictor.warn_of_batch(answers)  # a server's client does not see its log
        return pd.DataFrame([row | {"warning": warning} for row in rows], dtype=object)


set_model(Served())
