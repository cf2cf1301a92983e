import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from czsl_models.io.uris import redacted, without_credentials

CHANGED = {
    "at http://me:pw@host:5000/x, alas": "at http://host:5000/x, alas",
    "https://token@host": "https://host",
    "s3://key:se/cr+et@bucket/runs?region=x": "s3://bucket/runs?region=x",
    "s3://KEY:12/abc@bucket/me@work": "s3://bucket/me@work",
    "ftp://me:12/abc@host/a.zip": "ftp://host/a.zip",
    "ftp://me:p@ss/w?rd#@host/a.zip": "ftp://host/a.zip",
    "ftp://me:open sesame now@host/a.zip is missing": "ftp://host/a.zip is missing",
    "ftp://me:pw?a=b@host/a.zip": "ftp://host/a.zip",
    "postgresql+psycopg2://me:pw@host/db?user=me@corp": "postgresql+psycopg2://host/db?user=me@corp",
    "postgresql://host/db?password=pw&sslmode=require": "postgresql://host/db?sslmode=require",
    "postgresql://host:5432/db?password=p@ss": "postgresql://host:5432/db",
    "abfs://box@account.example/runs?sv=1&sig=pw": "abfs://box@account.example/runs",
    "abfs://account:key@box/runs": "abfs://box/runs",
    "https://host/a.jpg?auth=pw&v=3&X-Amz-Credential=pw": "https://host/a.jpg?v=3",
    "https://host/a.jpg?pw": "https://host/a.jpg",
    "https://host/a.jpg#access_token=pw": "https://host/a.jpg",
    "https://host/a.jpg;jsessionid=pw": "https://host/a.jpg",
    "https://host/a.jpg?v=3;sig=pw": "https://host/a.jpg",
    "https://host/red car.jpg?sig=pw": "https://host/red car.jpg",
    "s3://bucket?endpoint_override=me:pw@proxy&scheme=http": "s3://bucket?scheme=http",
    "cannot read 'https://host/a?x=pw': no, (http://host?y=pw).\n": "cannot read 'https://host/a': no, (http://host).\n",
    "line 2: //cdn/1.jpg?sig=pw: it is missing": "line 2: //cdn/1.jpg?...: it is missing",
    "[http://a:pw@one,ftp://b:pw@two]": "[http://one,ftp://two]",
    "/home/me/s3:/key:pw@bucket/runs": "/home/me/s3:/bucket/runs",
    "Max retries exceeded with url: /api?auth=pw (Caused by": "Max retries exceeded with url: /api (Caused by",
    "http://me:pw@host/a: nonnumeric port: 'pw@host'": "http://host/a: nonnumeric port: 'host'",
    "s3://KEY:12/a/b@bucket: no key 'a/b@bucket'": "s3://bucket: no key 'bucket'",
}
UNCHANGED = [
    "postgresql://host:5432/db?user=me@corp&options=-csearch_path%3Dmlflow",
    "s3://bucket/me@work?endpoint_override=host:9000&scheme=http",
    "s3://bucket/year=2024/r&d/photo#1.jpg",
    "gs://anonymous@bucket/photos",
    "hdfs://head:8020/user/me@REALM/runs",
    "https://cdn.example:8443/logo@2x.png",
    "http://minio:9000/img/logo@2x.png",
    "http://localhost:8080/data/local-files/?d=images/1.jpg",
    "s3://bucket/R&D=1/a.jpg",
    "sqlite:////home/me@work/mlflow.db?timeout=60",
    "databricks://profile:prefix",
    "http://127.0.0.1:5000/#/experiments/1/runs?workflowType=machine_learning&viewStateShareKey=czsl",
    "http://127.0.0.1:5000: refused, so write to me@corp",
    "Did you mean s3://bucket? Or s3://other?",
    "photos/shoe.jpg?token=3",
    "local-dir:/me@work/clip",
]


@pytest.mark.parametrize(("text", "shown"), CHANGED.items())
def test_only_what_is_known_to_be_harmless_is_kept(text, shown):
    assert without_credentials(text) == shown


@pytest.mark.parametrize("text", [*UNCHANGED, *CHANGED.values()])
def test_text_without_credentials_is_unchanged(text):
    assert without_credentials(text) == text


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from(["s3", "ftp", "https", "postgresql"]),
    st.from_regex(r"[0-9]{0,3}[Z0-9/+=:%!#?._-]{0,12}", fullmatch=True),
    st.from_regex(r"x[a-z_-]{0,8}", fullmatch=True),
)
def test_no_password_or_unknown_parameter_survives_in_a_sentence(scheme, password, name):
    text = without_credentials(f"cannot read {scheme}://Z:{password}Z@host/a?{name}=Z{password}Z&region=x: it is away")
    assert "Z" not in text.removeprefix(f"cannot read {scheme}://Z:")
    assert text.endswith(": it is away")


def test_every_text_of_a_json_value_is_redacted():
    uri = "https://me:pw@host/a?sig=pw"
    assert redacted({uri: [(uri, 1.5, None)]}) == {"https://host/a": [["https://host/a", 1.5, None]]}


def test_an_id_stays_whole():
    address = "https://shop.example/p?item=1"
    assert redacted({"id": address, "path": address}) == {"id": address, "path": "https://shop.example/p"}
