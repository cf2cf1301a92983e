# An MLflow server that keeps runs in PostgreSQL and artifacts in S3. Its settings go in .env beside this file.
name: czsl-mlflow

services:
  postgres:
    image: postgres:17.11
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/mlflow/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # By TCP, since the temporary server that first creates the database answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 12

  mlflow:
    build:
      context: ..
      dockerfile: mlflow/Dockerfile
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    command:
      - mlflow
      - server
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=${MLFLOW_ARTIFACTS:?set it to s3://BUCKET/FOLDER in infra/mlflow/.env}
      - --serve-artifacts
      - --host=0.0.0.0  # inside the container; `ports` decides who can reach it
      - --port=5000
      - --workers=2
    ports:
      - ${MLFLOW_ADDRESS:-127.0.0.1}:5000:5000
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/mlflow/.env}  # in the URI it would need escaping
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"  # czsl uses none of these jobs, whose processes take 2 GB
      # These are passed on only if they are set.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_DEFAULT_REGION:
      MLFLOW_S3_ENDPOINT_URL:
      MLFLOW_SERVER_ALLOWED_HOSTS:
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:5000/health')"]
      interval: 10s
      start_period: 60s

volumes:
  postgres:
