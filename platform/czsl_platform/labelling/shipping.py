"""Running `czsl fit` on the page's table, in a process of its own, so that labelling can go on."""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from threading import Thread

from czsl_models.saved.tagging_results import Accuracies
from czsl_platform.report.fit_results import promise

CZSL = [sys.executable, "-P", "-X", "utf8", "-c", "import sys, czsl_platform; sys.exit(czsl_platform.main())"]
LINES_KEPT = 12


@dataclass(frozen=True)
class ShippingState:
    is_running: bool = False
    lines: tuple[str, ...] = ()  # the last that the fit has logged
    model: str = ""  # its folder, once it is saved
    promise: str = ""
    predict_command: str = ""


class Shipping:
    """One fit at a time. `on_change` is called, from any thread, whenever `state` has changed."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.state = ShippingState()
        self._on_change = on_change
        self._process: subprocess.Popen[str] | None = None

    def start(self, arguments: Sequence[str]) -> None:
        """Begin `czsl ARGUMENTS`, unless a fit is running."""
        if not self.state.is_running:
            self._set(ShippingState(is_running=True, lines=("Starting the fit",)))
            Thread(target=self._run, args=(arguments,), daemon=True).start()

    def stop(self) -> None:
        """Interrupt any fit, which `czsl resume` can finish."""
        if self._process:
            self._process.terminate()
            self._process.wait()

    def _run(self, arguments: Sequence[str]) -> None:
        try:
            summary = self._fit(arguments)
        except (OSError, subprocess.CalledProcessError) as error:
            reason = f": {error}" if isinstance(error, OSError) else ""
            lines = (*self.state.lines, f"The fit failed{reason}. No model is saved, and the labels are kept.")
            self._set(ShippingState(lines=lines))
            return
        record = json.loads(summary)
        model = str(Path(record["folder"], "best").absolute())
        expected = promise(Accuracies.model_validate(record["expected"]))
        command = shlex.join(["czsl", "predict", model, "PICTURES"])
        self._set(ShippingState(model=model, promise=expected, predict_command=command))

    def _fit(self, arguments: Sequence[str]) -> bytes:
        command = [*CZSL, *arguments, "--json"]
        with TemporaryFile() as summary:
            self._process = subprocess.Popen(command, stdout=summary, stderr=subprocess.PIPE, encoding="utf-8")
            with self._process as process:
                for line in process.stderr or ():
                    self._set(replace(self.state, lines=(*self.state.lines, line.rstrip())[-LINES_KEPT:]))
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            summary.seek(0)
            return summary.read()

    def _set(self, state: ShippingState) -> None:
        self.state = state
        self._on_change()
