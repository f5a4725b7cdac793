"""The deployment files agree with the code, with each other and with the programs that read them."""

import configparser
import re
import shutil
import subprocess
from typing import get_args

import pytest
import yaml

from deploy.grafana import generate
from gateway.detect.monitor import Condition
from gateway.settings import ENV_PREFIX, Settings, load_settings
from gateway.store.registry import Registry
from tests.support.board import FedStats
from tests.support.deploy import DEPLOY, ROOT, SERVICES, filled_in_alertmanager, mounts

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def succeeds(*command, cwd=ROOT):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def address(service):
    """As another container reaches it."""
    return f"{service}:{SERVICES[service]['ports'][0].rpartition(':')[2]}"


def test_compose_accepts_the_file_and_simulates_only_under_the_demo_profile():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    assert set(succeeds(*compose, "--profile", "demo", "config", "--services").split()) == set(SERVICES)
    assert [name for name, service in SERVICES.items() if "profiles" in service] == ["sensors"]


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_checked_and_closed_to_the_network(name):
    service = SERVICES[name]
    assert re.search(r":v?\d+\.\d+\.\d+", service.get("image") or re.search("ARG BASE=(.+)", DOCKERFILE)[1])
    assert "healthcheck" in service or ("build" in service and "HEALTHCHECK" in DOCKERFILE)
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    assert not any("PASSWORD" in key for key in service.get("environment", {}))
    for volume in service.get("volumes", []):
        if volume.startswith("./"):
            assert (ROOT / volume.partition(":")[0]).exists()
            assert volume.endswith(":ro")


def test_the_gateway_finds_its_broker_model_and_volumes_where_compose_puts_them(monkeypatch):
    for key, value in re.findall(rf"({ENV_PREFIX}\w+)=(\S+)", DOCKERFILE):
        monkeypatch.setenv(key, value)
    mounted = mounts("gateway")
    _, _, config = SERVICES["gateway"]["command"]
    settings = load_settings(ROOT / mounted[config], {})
    workdir = re.findall("WORKDIR (.+)", DOCKERFILE)[-1]
    assert mounted[f"{workdir}/{settings.state}"] == "state"
    assert mounted[f"{workdir}/{settings.models}"] == "models"
    assert f"models/{Registry(ROOT / 'models').load(settings.model).name} {workdir}/models/" in DOCKERFILE
    assert settings.broker == f"mqtt://{address('mosquitto')}"
    assert f"--broker={settings.broker}" in SERVICES["sensors"]["command"]
    port = Settings.model_fields["http"].default.rpartition(":")[2]
    assert (settings.http, address("gateway")) == (f"0.0.0.0:{port}", f"gateway:{port}")
    assert f"127.0.0.1:{port}" in DOCKERFILE.partition("HEALTHCHECK")[2]


def test_the_image_is_built_from_files_that_exist_and_are_not_ignored():
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = [line.split() for line in DOCKERFILE.splitlines() if line.startswith("COPY") and "--from" not in line]
    sources = [word for words in copies for word in words[1:-1] if not word.startswith("--")]
    assert sorted(sources) == sorted(allowed)
    assert all((ROOT / source).exists() for source in sources)


def test_prometheus_scrapes_the_gateway_and_grafana_reads_prometheus():
    prometheus = read_yaml("prometheus/prometheus.yml")
    assert prometheus["scrape_configs"][0]["static_configs"] == [{"targets": [address("gateway")]}]
    [source] = read_yaml("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert (source["url"], source["isDefault"]) == (f"http://{address('prometheus')}", True)
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]
    folder = read_yaml("grafana/provisioning/dashboards/pca-gateway.yml")["providers"][0]["options"]["path"]
    assert ROOT / mounts("grafana")[folder] == generate.FOLDER
    home = SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home.removeprefix(folder + "/") in generate.documents()


def test_alertmanager_is_reached_and_accepts_its_file_as_shipped_and_as_filled_in(tmp_path):
    (alerting,) = read_yaml("prometheus/prometheus.yml")["alerting"]["alertmanagers"]
    assert alerting["static_configs"] == [{"targets": [address("alertmanager")]}]
    (tmp_path / "filled.yml").write_text(yaml.safe_dump(filled_in_alertmanager()))
    succeeds("amtool", "check-config", DEPLOY / "alertmanager/alertmanager.yml", tmp_path / "filled.yml")


def test_the_checked_in_dashboards_are_what_the_generator_makes():
    on_disk = {path.name: path.read_text() for path in generate.FOLDER.iterdir()}
    assert on_disk == generate.documents(), "Run: python -m deploy.grafana.generate"


def test_the_dashboards_know_every_condition():
    assert set(get_args(Condition)) <= {name for name, _ in generate.CONDITIONS.values()}


def test_every_alert_rule_has_a_case_that_fires_and_all_cases_pass():
    succeeds("promtool", "test", "rules", "alerts.test.yml", cwd=DEPLOY / "prometheus")
    rules = {rule["alert"] for group in read_yaml("prometheus/alerts.yml")["groups"] for rule in group["rules"]}
    cases = [case for test in read_yaml("prometheus/alerts.test.yml")["tests"] for case in test["alert_rule_test"]]
    assert rules == {case["alertname"] for case in cases if "exp_alerts" in case}
    assert rules == set(re.findall(r"PcaGateway\w+", (ROOT / "docs/monitoring.md").read_text()))


def test_the_manual_lists_every_metric(model, array):
    fed = FedStats(model, 1)
    fed.commit(array.sample(1))
    manual = (ROOT / "docs/monitoring.md").read_text()
    names = re.findall(r"^# TYPE pca_gateway_(\w+)", fed.scrape(), re.MULTILINE)
    assert len(names) > 30
    assert [name for name in names if not re.search(rf"`{name}[`{{]", manual)] == []


def test_the_systemd_unit_uses_the_paths_that_the_manual_sets_up():
    unit = configparser.ConfigParser()
    unit.read(DEPLOY / "systemd/pca-gateway.service")
    service, manual = unit["Service"], (ROOT / "docs/deploy.md").read_text()
    program, *arguments, config = service["ExecStart"].split()
    assert arguments == SERVICES["gateway"]["command"][:-1]
    assert service["ExecReload"].endswith("kill -HUP $MAINPID")
    assert service["WorkingDirectory"] == f"/var/lib/{service['StateDirectory']}"
    assert all(path in manual for path in (program, config, service["WorkingDirectory"]))
