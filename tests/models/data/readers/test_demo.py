import numpy as np
import pytest

from czsl_models.data.readers import demo

# The standard deviation of six pictures' values, in each version of the demo.
DEVIATIONS = {"1": [38.25, 44.11, 21.65, 37.92, 28.58, 39.59]}


def test_the_pictures_are_those_of_the_version_that_names_their_folder():
    pictures = [
        demo.render(state, shape, np.random.default_rng([demo.SEED, number]))
        for number, (state, shape) in enumerate(zip(demo.STATES, demo.SHAPES, strict=True))
    ]
    deviations = [np.asarray(picture).std() for picture in pictures]
    assert deviations == pytest.approx(DEVIATIONS[demo.VERSION], abs=0.05), "raise the demo's VERSION"
