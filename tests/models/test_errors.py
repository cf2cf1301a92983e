import pickle
from pathlib import Path

import pytest

from czsl_models.data.images import PictureError
from czsl_models.errors import DivergedError, InputError, RunError

MESSAGE = "cannot reach s3://me:secret@bucket/runs now"


@pytest.mark.parametrize(
    "error", [InputError(MESSAGE), RunError(MESSAGE), DivergedError(MESSAGE), PictureError(Path("a.png"), MESSAGE)]
)
def test_an_error_holds_no_credentials_and_can_be_pickled(error):
    pickled = pickle.dumps(error)
    assert b"secret" not in pickled
    assert str(error).endswith("cannot reach s3://bucket/runs now")
    assert (type(pickle.loads(pickled)), str(pickle.loads(pickled))) == (type(error), str(error))
