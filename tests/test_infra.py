"""What can be known of infra/ without a cloud, Kubernetes or a Docker engine."""

import ipaddress
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.runtime_env import RuntimeEnv

from czsl_models.io.uris import is_uri
from czsl_platform.cli.training_flags import parse_flags
from czsl_platform.workflows.request import Request

CHECKOUT = Path(__file__).parents[1]
INFRA = CHECKOUT / "infra"
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
FILES = sorted(str(path.relative_to(INFRA)) for path in INFRA.rglob("*") if path.is_file() and path.name != ".env")


def text(name):
    return (INFRA / name).read_text().replace("\\\n", "")


def load(name):
    return yaml.safe_load((INFRA / name).read_text())


def requirements(name):
    lines = (line.partition("#")[0].strip() for line in text(name).splitlines())
    return [line for line in lines if line]


def pins():
    return dict(line.split("==") for line in requirements("requirements.txt"))


def ray_cluster():
    return load("rayjob.yaml")["spec"]["rayClusterSpec"]


def node_configs(launcher):
    return [node["node_config"] for node in launcher["available_node_types"].values()]


def start_options(commands):
    from ray.scripts.scripts import start as ray_start  # here, since it is slow and every test process loads this file

    (flags,) = re.findall(r"ray start (.*)", "\n".join(commands))
    return ray_start.make_context("start", shlex.split(flags)).params


@pytest.fixture(params=["aws.yaml", "gcp.yaml"])
def launcher(request):
    """A launcher file as `ray up` sees it, with Ray's defaults for whatever it leaves out."""
    return prepare_config(load(request.param))


@pytest.fixture
def compose_config():
    commands = [command for command in (["docker", "compose"], ["docker-compose"]) if shutil.which(command[0])]
    working = [
        command for command in commands if not subprocess.run([*command, "version"], capture_output=True).returncode
    ]
    if not working:
        pytest.skip("Docker Compose is not installed")
    flags = ["--env-file", os.devnull, "--file", INFRA / "mlflow" / "compose.yaml", "config", "--format", "json"]
    base = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return lambda **settings: subprocess.run([*working[0], *flags], env=base | settings, capture_output=True, text=True)


@pytest.mark.parametrize("line", PROJECT["project"]["dependencies"] + requirements("requirements.in"))
def test_every_dependency_is_pinned_within_its_range(line):
    requirement = Requirement(line)
    assert pins()[canonicalize_name(requirement.name)] in requirement.specifier


def test_ci_installs_the_pins_and_has_them_checked():
    script = (CHECKOUT / ".ci/run").read_text()
    assert re.search(r"(?s)--upgrade-package=.*infra/requirements.txt.*uv sync.*export CZSL_TEST_PINS=1", script)


@pytest.mark.skipif(not os.environ.get("CZSL_TEST_PINS"), reason="only .ci/run installs the pins")
def test_the_tests_run_on_the_pinned_versions():
    installed = {canonicalize_name(package.name): Version(package.version).public for package in distributions()}
    assert {"mlflow", "ray", "torch"} <= installed.keys()
    assert {name: installed.get(name, pin) for name, pin in pins().items()} == pins()


def test_every_file_names_the_same_ray():
    (in_image,) = re.findall(r"FROM rayproject/ray:([\d.]+)-", text("Dockerfile"))
    (in_readme,) = re.findall(r"`ray\[default\]` ([\d.]+)", text("README.md"))
    assert in_image == in_readme == ray_cluster()["rayVersion"] == pins()["ray"]


@pytest.mark.parametrize("name", ["Dockerfile", "mlflow/Dockerfile", "setup-node.sh"])
def test_every_install_takes_the_pins_on_the_oldest_supported_python(name):
    (minor,) = re.findall(r"(?:-py3|python:3\.|--python 3\.)(\d+)", text(name))
    assert PROJECT["project"]["requires-python"].startswith(f">=3.{minor},")
    installs = re.findall(r"pip install .*", text(name))
    assert installs
    assert all(re.search(r"(-r|--constraint) \S*requirements.txt|--no-deps", install) for install in installs)


def test_the_driver_is_new_enough_for_the_pinned_cuda():
    cuda = Version(pins()["cuda-toolkit"])
    driver = {13: "580"}[cuda.major]
    assert all(f"CUDA {cuda.major}.{cuda.minor}," in text(name) for name in ("README.md", "Dockerfile"))
    assert f"driver {driver} or newer" in text("README.md")
    assert f"with-nvidia-{driver}" in text("gcp.yaml")


def test_the_image_holds_the_project_and_the_ray_jobs_script():
    copies = [line.split() for line in re.findall(r"^COPY (?:--\S+ )?(.*)", text("Dockerfile"), re.MULTILINE)]
    sources = {source: copy[-1] for copy in copies for source in copy[:-1]}
    assert all((CHECKOUT / source).exists() for source in sources)
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {Path(package).parts[0] for package in packages} <= set(sources)
    script = Path(load("rayjob.yaml")["spec"]["entrypoint"].split()[1])
    assert (CHECKOUT / "experiments" / script.relative_to(sources["experiments"])).is_file()


def test_ray_reads_the_pins_through_the_runtime_environment(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    settings = load("runtime-env.yaml")
    assert set(settings) <= RuntimeEnv.known_fields  # Ray takes any other key for a plug-in
    assert set(requirements("requirements.txt")) <= set(RuntimeEnv(**settings).pip_config()["packages"])


def test_a_launcher_fits_rays_schema(launcher):
    validate_config(launcher)


def test_a_launcher_installs_the_pins_and_nothing_else(launcher):
    mounts = {local: remote for remote, local in launcher["file_mounts"].items()}
    assert all((CHECKOUT / local).is_file() for local in mounts)
    script = mounts["infra/setup-node.sh"]
    assert Path(mounts["infra/requirements.txt"]) == Path(script).with_name("requirements.txt")
    assert launcher["head_setup_commands"] == launcher["worker_setup_commands"] == [f"bash {script}"]
    subprocess.run(["bash", "-n", INFRA / "setup-node.sh"], check=True)


def test_a_launcher_needs_a_token_and_serves_the_dashboard_on_loopback(launcher):
    assert launcher["auth_mode"] == "token"
    assert ipaddress.ip_address(start_options(launcher["head_start_ray_commands"])["dashboard_host"]).is_loopback


def test_a_launchers_workers_join_the_heads_port(launcher):
    head = start_options(launcher["head_start_ray_commands"])
    assert start_options(launcher["worker_start_ray_commands"])["address"] == f"$RAY_HEAD_IP:{head['port']}"


def test_a_launchers_head_reads_the_autoscaling_config_where_ray_puts_it(launcher):
    rays_own = prepare_config({"provider": launcher["provider"]})
    ours, rays = (start_options(each["head_start_ray_commands"]) for each in (launcher, rays_own))
    assert ours["autoscaling_config"] == rays["autoscaling_config"]


def test_rays_autoscaler_finds_gpu_workers_in_the_ray_job():
    resource = {"metadata": {"name": "czsl", "namespace": "czsl"}, "spec": ray_cluster()}
    node_types = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"]
    assert any(node["resources"].get("GPU") for node in node_types.values())


def test_no_machine_falls_back_on_a_network_with_open_ssh():
    assert all(node["SecurityGroupIds"] for node in node_configs(load("aws.yaml")))
    ((subnet, region),) = re.findall(r"subnets create (\S+) .*--region (\S+)", text("README.md"))
    used = {each["subnetwork"] for node in node_configs(load("gcp.yaml")) for each in node["networkInterfaces"]}
    assert used == {f"regions/{region}/subnetworks/{subnet}"}


def test_the_firewall_rules_admit_only_the_cluster_and_its_owner():
    rules = re.findall(r".*(?:security-group-ingress|firewall-rules create).*", text("README.md"))
    assert rules
    for rule in rules:  # gcloud takes a rule with no source to mean everyone
        (source,) = re.findall(r"--(?:cidr|source-ranges|source-group) (\S+)", rule)
        if source not in ("YOUR_IP/32", "YOUR_SECURITY_GROUP"):
            assert ipaddress.ip_network(source).subnet_of(ipaddress.ip_network("10.0.0.0/8"))


def test_the_ray_job_needs_a_token_and_cannot_be_reached_from_outside():
    assert ray_cluster()["authOptions"]["mode"] == "token"
    assert not re.search("NodePort|LoadBalancer|hostPort|hostNetwork|enableIngress", text("rayjob.yaml"))


def test_the_ray_jobs_pods_fit_the_nodes_that_the_readme_names():
    """Kubernetes reserves up to a fifth of such a node's memory for itself, and over half of a 100 GB disk."""
    groups = ray_cluster()["headGroupSpec"], *ray_cluster()["workerGroupSpecs"]
    nodes = re.findall(r"(\d+) cores, (\d+) GB of memory and (\d+) GB of disk", " ".join(text("README.md").split()))
    for group, (cores, memory, disk) in zip(groups, nodes, strict=True):
        (container,) = group["template"]["spec"]["containers"]
        asked = {name: int(value.removesuffix("Gi")) for name, value in container["resources"]["requests"].items()}
        assert asked["cpu"] < int(cores)
        assert asked["memory"] <= 0.8 * int(memory)
        assert asked["ephemeral-storage"] <= 0.4 * int(disk)


def test_czsl_accepts_every_example_sweep_and_its_run_outlives_the_cluster():
    commands = "\n".join([text("README.md"), load("rayjob.yaml")["spec"]["entrypoint"]])
    examples = re.findall(r"experiments/sweep_eva.py (.*)", commands)
    assert examples
    for flags in examples:
        config = parse_flags(Request("sweep", "eva"), shlex.split(flags))[0].resolve()
        assert is_uri(config.storage)


def test_mlflow_accepts_the_servers_command():
    from mlflow.cli import cli

    _, name, *flags = load("mlflow/compose.yaml")["services"]["mlflow"]["command"]
    cli.commands[name].make_context(name, flags)


def test_the_database_is_not_published_and_mlflow_by_default_only_on_loopback():
    services = load("mlflow/compose.yaml")["services"]
    assert "ports" not in services["postgres"]
    assert not any("network_mode" in service for service in services.values())
    for port in (port for service in services.values() for port in service.get("ports", [])):
        with_defaults = re.sub(r"\$\{\w+:-(.*?)}", r"\1", port)
        assert ipaddress.ip_address(with_defaults.partition(":")[0]).is_loopback


def test_compose_accepts_the_file(compose_config):
    result = compose_config(POSTGRES_PASSWORD="p@ss", MLFLOW_ARTIFACTS="s3://bucket/mlflow")
    assert result.returncode == 0, result.stderr
    mlflow = json.loads(result.stdout)["services"]["mlflow"]
    assert "p@ss" not in " ".join(mlflow["command"])  # where any user of the machine could read it
    assert Path(mlflow["build"]["context"], mlflow["build"]["dockerfile"]).is_file()


def test_compose_refuses_to_go_without_a_password(compose_config):
    result = compose_config(MLFLOW_ARTIFACTS="s3://bucket/mlflow")
    assert result.returncode != 0
    assert "POSTGRES_PASSWORD" in result.stderr


@pytest.mark.parametrize("name", FILES)
def test_no_file_holds_a_secret_or_admits_every_address(name):
    faults = [
        r"(?:AKIA|ASIA)[A-Z0-9]{16}|hf_[A-Za-z0-9]{30}|PRIVATE KEY",
        r"://[^\s/@]+:[^\s/@]+@",  # a password in a URI
        r"(?:PASSWORD|TOKEN|SECRET|ACCESS_KEY)\w*(?:=|: +|:-)[\"']?[^\s$\"']",  # a value that is not a variable
        r"0\.0\.0\.0/0|::/0",
    ]
    assert not re.findall("|".join(faults), text(name))
