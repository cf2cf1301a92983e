"""Reading what MLflow holds of a run."""

from mlflow import MlflowClient


def recorded(run):
    """The client, the parent, and its children from the highest score down, as MLflow sorts them."""
    place = run.summary["mlflow"]
    client, query = MlflowClient(place["tracking_uri"]), f"tags.mlflow.parentRunId = '{place['run_id']}'"
    children = client.search_runs([place["experiment_id"]], query, order_by=["metrics.score DESC"])
    return client, client.get_run(place["run_id"]), list(children)


def number_of(child):
    return int(child.data.tags["czsl.key"].partition("/")[2])


def steps(client, run, curve):
    return sorted(point.step for point in client.get_metric_history(run.info.run_id, curve))
