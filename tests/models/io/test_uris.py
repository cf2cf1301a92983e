import pytest

from czsl_models.io.uris import without_credentials


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("at http://me:pw@host:5000/x, alas", "at http://host:5000/x, alas"),
        ("https://token@host", "https://host"),
        ("s3://key:se/cr+et@bucket/runs?region=x", "s3://bucket/runs?region=x"),
        ("postgresql://host/db?password=pw&sslmode=require", "postgresql://host/db?sslmode=require"),
        ("postgresql://host:5432/db?password=p@ss", "postgresql://host:5432/db?"),
        ("postgresql://host:5432/db?user=me@corp", "postgresql://host:5432/db?user=me@corp"),
        ("abfs://box@account.example/runs?sv=1&sig=pw", "abfs://box@account.example/runs?sv=1&"),
        ("s3://bucket/me@work?endpoint_override=host:9000", "s3://bucket/me@work?endpoint_override=host:9000"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_only_credentials_are_taken_out(given, shown):
    assert without_credentials(given) == shown
