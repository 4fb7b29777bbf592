"""Reading metrics, from byzwire and from Prometheus."""

import json
import shutil
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

DOCKER = Path(__file__).parents[2] / "docker"

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="Prometheus is not installed"
)


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
        return response.read().decode()


def scrape(address):
    return fetch(f"http://{address}/metrics")


def values(text, name, /, **labels):
    return [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def query(address, expression, get=fetch):
    """The series that hold a number, or none while Prometheus is starting."""
    try:
        answer = json.loads(get(f"http://{address}/api/v1/query?{urlencode({'query': expression})}"))
    except (OSError, json.JSONDecodeError):
        return []
    return [series for series in answer["data"]["result"] if series["value"][1] != "NaN"]


def await_data(address, expressions, get=fetch):
    deadline = time.monotonic() + 60
    while expressions := [expression for expression in expressions if not query(address, expression, get)]:
        assert time.monotonic() < deadline, (expressions, get(f"http://{address}/api/v1/targets"))
        time.sleep(0.5)


def dashboard_queries():
    panels = json.loads((DOCKER / "grafana/dashboards/byzwire.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


ROUND_QUERIES = ["byzwire_worker_reported", "byzwire_worker_reported_steps", "byzwire_worker_transfer_ratio"]


def steady_queries():
    """Without those that have data only while a site is in a long round."""
    return [expression for expression in dashboard_queries() if expression not in ROUND_QUERIES]
