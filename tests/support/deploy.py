"""The shipped deployment files, and the real programs running on them."""

import getpass
import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.mqtt import MOSQUITTO, accepts, free_port, until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def mounts(service):
    """A service's sources, by their path in the container."""
    return {target: source for source, target, *_ in (each.split(":") for each in SERVICES[service].get("volumes", []))}


@contextmanager
def running(*command, log):
    with log.open("w") as file, subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def shipped_mosquitto(folder):
    """Lays the files out as Compose does, under `folder`, and changes only the listener and the user."""
    port = free_port()
    for target, source in mounts("mosquitto").items():
        path = folder / target.lstrip("/")
        if source.startswith("./"):
            text = (ROOT / source).read_text().replace(" /mosquitto/", f" {folder}/mosquitto/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace("listener 1883", f"user {getpass.getuser()}\nlistener {port} 127.0.0.1"))
        else:
            path.mkdir(parents=True)
    log = folder / "mosquitto.log"
    with running(MOSQUITTO, "-c", folder / "mosquitto/config/mosquitto.conf", log=log):
        until(lambda: accepts(port), 10, log.read_text)
        yield port


def filled_in_alertmanager():
    """Its file with the # taken off every example."""
    text = (DEPLOY / "alertmanager/alertmanager.yml").read_text()
    return yaml.safe_load(re.sub(r"(?m)^( +)# (?=[ \-a-z])", r"\1", text))


@contextmanager
def shipped_alertmanager(folder, webhook):
    """Fills in the example of a webhook, and changes only the pace besides. Gives its address."""
    config = filled_in_alertmanager()
    config["route"]["group_wait"] = "0s"
    config["receivers"][0]["webhook_configs"][0]["url"] = webhook
    del config["receivers"][0]["email_configs"]
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    port, log = free_port(), folder / "alertmanager.log"
    flags = [re.sub("=(/etc)?/alertmanager", f"={folder}", each) for each in SERVICES["alertmanager"]["command"]]
    with running("prometheus-alertmanager", *flags, f"--web.listen-address=127.0.0.1:{port}", log=log):
        until(lambda: accepts(port), 60, log.read_text)
        yield f"127.0.0.1:{port}"


@contextmanager
def shipped_prometheus(folder, targets, alertmanager):
    """Changes only the addresses and the pace. Gives a function that calls the HTTP API."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = dict.fromkeys(config["global"], "1s")
    rules = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())
    (down,) = (rule for group in rules["groups"] for rule in group["rules"] if rule["alert"] == "PcaGatewayDown")
    down["for"] = "1s"
    (folder / "alerts.yml").write_text(yaml.safe_dump(rules))
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = targets
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address, log = f"127.0.0.1:{free_port()}", folder / "prometheus.log"

    def call(path, **parameters):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read()}") from None

    flags = [each for each in SERVICES["prometheus"]["command"] if "retention" in each]
    flags += [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
    with running("prometheus", *flags, f"--web.listen-address={address}", log=log):
        until(lambda: "Server is ready" in log.read_text(), 60, log.read_text)
        yield call
