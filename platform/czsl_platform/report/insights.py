"""Keeping what the evaluation found for the report, with small copies of the pictures that it shows."""

import base64
import io
from typing import Any

from czsl_models.data.dataset import Split
from czsl_models.data.images import PictureError, read_picture
from czsl_platform.folders.run_folder import RunFolder

INSIGHTS_FILE = "insights.json"
THUMBNAIL = (200, 200)


def keep_insights(insights: dict[str, Any] | None, test: Split, folder: RunFolder) -> None:
    if insights is None:
        folder.remove(INSIGHTS_FILE)  # an earlier winner's
        return
    for example in (*insights["successes"], *insights["failures"]):
        path = test.paths[example.pop("position")]
        try:
            picture = read_picture(path)
        except PictureError:  # it has gone since the run began
            example["jpeg"] = ""
            continue
        picture.thumbnail(THUMBNAIL)
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=80)
        example["jpeg"] = base64.b64encode(jpeg.getvalue()).decode()
    folder.write(INSIGHTS_FILE, insights)
