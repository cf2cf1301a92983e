from pathlib import PurePosixPath

import pytest

from czsl_models.io.remote import LOCAL, Remote


@pytest.mark.parametrize(
    ("folder", "child"),
    [
        ("s3://bucket", "s3://bucket/a%20b%3F"),
        ("s3://bucket/my%20runs?region=x", "s3://bucket/my%20runs/a%20b%3F?region=x"),
        ("hdfs:///runs", "hdfs:///runs/a%20b%3F"),
        ("/what?", "/what?/a b?"),
    ],
)
def test_a_child_and_its_parent_keep_the_rest_of_the_uri(folder, child):
    remote = Remote(LOCAL, PurePosixPath(folder), folder)
    assert (remote / "a b?").uri == child
    assert (remote / "a b?").parent == remote
