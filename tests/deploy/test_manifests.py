"""The deployment files and their manual agree with the server."""

import re
import shutil
import subprocess
import tomllib
from urllib.parse import urlsplit

import pytest
import yaml
from pydantic import ByteSize, TypeAdapter

from padserve.cli.serve import serve
from padserve.gateway.metrics import collect_gateways
from padserve.repository.folder import load_models
from padserve.server.http.protocol import KEEP_ALIVE_SECONDS
from padserve.server.http.routes import ENDPOINTS
from padserve.server.run import DRAIN_SECONDS
from padserve.service.metrics import Metrics
from padserve.service.settings import Settings
from tests.support.needs import ROOT

MIB = 1 << 20
STOP_SECONDS = DRAIN_SECONDS + 2
OPEN_PATHS = {endpoint.path for endpoint in ENDPOINTS if endpoint.is_open}
MANUAL = ROOT / "docs/deploy.md"
FILES = [ROOT / "docker-compose.yml", MANUAL]
FILES += [path for path in (ROOT / "deploy").rglob("*") if path.is_file() and path.suffix != ".pyc"]


def text_of(name):
    return (ROOT / name).read_text()


def found(pattern, paths=FILES):
    matches = {match for path in paths for match in re.findall(pattern, path.read_text(), re.MULTILINE)}
    assert matches
    return matches


def only(pattern, name):
    [match] = found(pattern, [ROOT / name])
    return match


def binary_size(text):
    """Docker's 2g, Kubernetes' 2Gi and systemd's 2G are all powers of two."""
    number, unit = re.fullmatch(r"(\d+)([mg])i?", text.lower()).groups()
    return int(number) * {"m": MIB, "g": 1024 * MIB}[unit]


def memory_needed(budget):
    return 1.5 * TypeAdapter(ByteSize).validate_python(budget) + 512 * MIB


def metric_names():
    families = [*Metrics([], None).collect(), *collect_gateways({})]
    return {family.name + "_total" * (family.type == "counter") for family in families}


@pytest.fixture(params=["kubernetes", "kserve"])
def pod(request):
    if request.param == "kserve":
        return yaml.safe_load(text_of("deploy/kserve/inference-service.yaml"))["spec"]["predictor"]
    return yaml.safe_load(text_of("deploy/kubernetes/deployment.yaml"))["spec"]["template"]["spec"]


def test_every_variable_is_a_setting():
    assert {name.lower() for name in found(r"PADSERVE_([A-Z_]+)")} <= set(Settings.model_fields)


def test_every_health_path_is_a_route_that_needs_no_key():
    assert found(r"(?:/v2)?/health[\w/]*") <= OPEN_PATHS


def test_the_manual_has_every_flag_and_metric():
    assert {option.opts[0] for option in serve.params} <= found(r"--[a-z-]+", [MANUAL])
    assert found(r"padserve_[a-z_]+", [MANUAL]) == metric_names()


def test_alerts_use_metrics_that_exist():
    assert found(r"padserve_[a-z_]+", [ROOT / "deploy/prometheus/alerts.yml"]) <= metric_names()


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_alerts_fire_when_they_should():
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/deploy/alert_cases.yml"], check=True)


def test_a_pod_has_the_memory_and_the_time_that_the_server_needs(pod):
    [container] = pod["containers"]
    variables = {entry["name"]: entry.get("value") for entry in container["env"]}
    limit = binary_size(container["resources"]["limits"]["memory"])
    assert limit >= memory_needed(variables["PADSERVE_MAX_INFLIGHT_BYTES"])
    _, pause = container["lifecycle"]["preStop"]["exec"]["command"]
    assert pod["terminationGracePeriodSeconds"] > int(pause) + STOP_SECONDS


def test_a_pod_is_probed_where_the_image_listens(pod):
    [container] = pod["containers"]
    [port] = container["ports"]
    assert port["containerPort"] == int(only(r"PADSERVE_PORT=(\d+)", "deploy/Dockerfile"))
    assert pod["enableServiceLinks"] is False  # they would replace PADSERVE_PORT
    for probe in ("readinessProbe", "livenessProbe"):
        assert container[probe]["httpGet"]["path"] in OPEN_PATHS
        assert container[probe]["httpGet"]["port"] in (port["containerPort"], port.get("name"))


@pytest.mark.parametrize("name", ["padserve", "padserve-gpu", "gateway"])
def test_a_compose_replica_has_the_memory_and_the_time(name):
    service = yaml.safe_load(text_of("docker-compose.yml"))["services"][name]
    assert binary_size(service["mem_limit"]) >= memory_needed(service["environment"]["PADSERVE_MAX_INFLIGHT_BYTES"])
    assert int(service["stop_grace_period"].removesuffix("s")) > STOP_SECONDS


def test_the_systemd_unit_has_the_memory_and_the_time():
    unit = "deploy/systemd/padserve.service"
    assert binary_size(only(r"^MemoryMax=(\w+)", unit)) >= memory_needed(only(r"INFLIGHT_BYTES=(\w+)", unit))
    assert int(only(r"^TimeoutStopSec=(\d+)", unit)) > STOP_SECONDS


def test_nginx_suits_the_default_limits():
    conf, defaults = "deploy/nginx/nginx.conf", Settings.model_construct()
    assert binary_size(only(r"client_max_body_size (\d+m);", conf)) == defaults.max_body_bytes
    assert int(only(r"keepalive_timeout (\d+)s;", conf)) < KEEP_ALIVE_SECONDS
    assert int(only(r"proxy_next_upstream_timeout (\d+)s;", conf)) > defaults.queue_timeout


def test_what_the_dockerfile_copies_exists_and_is_not_ignored():
    sources = {name for line in found(r"^COPY ([^-].*) \S+$", [ROOT / "deploy/Dockerfile"]) for name in line.split()}
    assert sources == found(r"^!(.+)", [ROOT / ".dockerignore"])
    assert [name for name in sources if not (ROOT / name).exists()] == []


def documents(name):
    return list(yaml.safe_load_all(text_of(name)))


def test_the_cluster_is_scraped_with_the_key_under_the_job_that_the_alerts_expect():
    [monitor], [deployment] = map(
        documents, ["deploy/prometheus/pod-monitor.yaml", "deploy/kubernetes/deployment.yaml"]
    )
    template, [endpoint] = deployment["spec"]["template"], monitor["spec"]["podMetricsEndpoints"]
    labels, [container] = template["metadata"]["labels"], template["spec"]["containers"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert endpoint["port"] in [port["name"] for port in container["ports"]]
    [key] = [entry["valueFrom"]["secretKeyRef"] for entry in container["env"] if entry["name"] == "PADSERVE_API_KEY"]
    assert endpoint["authorization"]["credentials"] == key
    assert "prometheus.io/scrape" not in template["metadata"].get("annotations", {})  # such a scrape has no key
    job = only(r'job="(\w+)"', "deploy/prometheus/alerts.yml")
    assert labels[monitor["spec"]["jobLabel"]] == only(r"job_name: (\w+)", "deploy/prometheus/prometheus.yml") == job


def test_the_route_that_kserve_derives_from_the_services_name_is_served(server):
    [service] = documents("deploy/kserve/inference-service.yaml")
    data = {"name": "data", "datatype": "INT64", "shape": [1], "data": [7]}
    pads = {"name": "pads", "datatype": "INT64", "shape": [2], "data": [1, 0]}
    reply = server.http.post(f"/v2/models/{service['metadata']['name']}/infer", json={"inputs": [data, pads]})
    assert reply.json()["outputs"][0]["data"] == [0, 7]


def test_the_gateways_model_is_the_examples_at_the_model_servers_address():
    shipped, example = (tomllib.loads(text_of(f"{top}/gateway/models/minilm.toml")) for top in ("deploy", "examples"))
    assert list(load_models(ROOT / "deploy/gateway/models", has_upstream=True)) == ["minilm"]
    assert shipped | {"upstream": None} == example | {"upstream": None}
    [container] = documents("deploy/gateway/mount-models.yaml")[0]["spec"]["template"]["spec"]["containers"]
    command, *flags = documents("docker-compose.yml")[0]["services"]["gateway"]["command"]
    assert container["args"] == [command, *flags]
    given = serve.make_context(command, flags).params
    assert given["watch_models"]
    [url], (deployment, service) = map(urlsplit, given["upstream"]), documents("deploy/gateway/triton.yaml")
    template, [port] = deployment["spec"]["template"], service["spec"]["ports"]
    assert (url.hostname, url.port) == (service["metadata"]["name"], port["port"])
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert template["spec"]["containers"][0]["ports"] == [{"name": port["targetPort"], "containerPort": url.port}]
    assert url.port == int(only(r"--http-port=(\d+)", "deploy/Dockerfile"))
    assert documents("docker-compose.yml")[0]["services"][url.hostname]["profiles"] == ["gateway"]


def test_the_gateways_models_are_mounted_where_the_image_looks():
    folder = only(r"PADSERVE_MODELS=(\S+)", "deploy/Dockerfile")
    compose = documents("docker-compose.yml")[0]["services"]["gateway"]
    assert compose["volumes"] == [f"./deploy/gateway/models:{folder}:ro"]
    [generated] = documents("deploy/gateway/kustomization.yaml")[0]["configMapGenerator"]
    assert generated["options"] == {"disableNameSuffixHash": True}, "or a changed file would restart the pods"
    assert {ROOT / "deploy/gateway" / name for name in generated["files"]} == set(ROOT.glob("deploy/gateway/models/*"))
    patch = documents("deploy/gateway/mount-models.yaml")[0]["spec"]["template"]["spec"]
    [volume], [mount] = patch["volumes"], patch["containers"][0]["volumeMounts"]
    assert (volume["configMap"]["name"], volume["name"], folder) == (
        generated["name"],
        mount["name"],
        mount["mountPath"],
    )
