"""Keeping what the evaluation found for the report, with small copies of the pictures that it shows."""

import base64
import io
from pathlib import Path
from typing import Any

from czsl_models.data.dataset import Split
from czsl_models.data.findings import printable
from czsl_models.data.images import PictureError, read_picture
from czsl_models.saved.tagging_results import Advice
from czsl_platform.logs import warning_on_failure
from czsl_platform.runs.folder import INSIGHTS_FILE, THUMBNAILS_FILE, RunFolder

THUMBNAIL = (200, 200)


def keep_insights(winner: dict[str, Any] | None, untrained: dict[str, Any] | None, test: Split, run: RunFolder) -> None:
    """Write `insights.json` for a search's report, if both evaluations could compute their insights.

    Args:
        winner: The insights of the winner's evaluation.
        untrained: Those of the same model before training.
        test: The split that the winner's examples are from.
        run: The folder to write to.
    """
    run.remove(INSIGHTS_FILE)  # an earlier winner's
    if winner and untrained:
        with warning_on_failure("the report will lack the winner's figures"):
            insights = {**winner["details"], "winner": winner["overview"], "untrained": untrained["overview"]}
            for example in (*insights["successes"], *insights["failures"]):
                path = test.paths[example.pop("position")]
                example |= {"file": printable(f"{path.parent.name}/{path.name}"), "jpeg": thumbnail(path)}
            run.write(INSIGHTS_FILE, insights)


def keep_thumbnails(advice: Advice, folder: RunFolder) -> None:
    """Keep a small copy of each picture that a fit's report shows."""
    paths = {suspect.path for suspect in advice.suspects}
    for mistake in advice.mistakes:
        paths |= {mistake.path, *(neighbour.path for neighbour in mistake.nearest)}
    folder.write(THUMBNAILS_FILE, {"jpegs": {path: thumbnail(Path(path)) for path in sorted(paths)}})


def thumbnail(path: Path) -> str:
    try:
        picture = read_picture(path)
    except PictureError:  # it has gone since the run began
        return ""
    picture.thumbnail(THUMBNAIL)
    picture.info.clear()  # its comments are not for whoever gets the report
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=80)
    return base64.b64encode(jpeg.getvalue()).decode()
