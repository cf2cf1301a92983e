# Built by compose.yaml, with infra/ as its context.
FROM python:3.11-slim-bookworm

COPY requirements.txt /tmp/requirements.txt
RUN pip install --no-cache-dir --constraint /tmp/requirements.txt mlflow boto3 psycopg2-binary \
    && useradd --create-home mlflow

USER mlflow
WORKDIR /home/mlflow
