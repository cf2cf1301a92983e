"""A model that prints, fails or dies as its settings say."""

import logging
import os
import signal
import sys
from pathlib import Path

from czsl_models.baselines.probe import Probe
from czsl_models.core import distributed
from czsl_models.extend import ModelConfig

STEPS = 2  # in an epoch, with batches of 32


class ScriptedConfig(ModelConfig):
    act: str = "learn"
    """What the last worker does at the start of the second epoch: `raise`, `die` the first time, or `overflow` its
    memory. That is an error unless it recomputes, and then a kill by Ray's memory monitor unless it has two passes."""
    notes: str = ""
    """A folder for the files through which a test and the model tell each other things."""


class Scripted(Probe):
    config_class = ScriptedConfig
    steps = 0

    def prepare(self, train):
        logging.getLogger("czsl_models.io.progress").info("Preparing")

    def forward(self, batch):
        act, died = self.settings.model.act, Path(self.settings.model.notes, "died")
        print(f"{act}: out of worker {distributed.rank()}")
        print(f"{act}: err of worker {distributed.rank()}", file=sys.stderr)
        self.steps += 1
        if self.steps == STEPS + 1 and distributed.rank() == distributed.size() - 1:
            if act == "raise":
                raise ValueError("a bug in the model")
            if act == "overflow" and not self.settings.train.recompute:
                raise MemoryError
            if act == "overflow" and self.settings.train.accumulation < 2:
                raise BaseException("the node is running low on memory")  # which no handler in a worker catches
            if act == "die" and not died.exists():
                died.touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(batch)

    def name_features(self):
        """Only the evaluation calls this."""
        notes = Path(self.settings.model.notes)
        if (notes / "broken").exists():
            raise OSError("no such disk")
        (notes / f"evaluated-by-{os.getpid()}").touch()
        return super().name_features()
