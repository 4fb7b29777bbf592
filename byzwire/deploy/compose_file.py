"""The content of a compose file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tomli_w
import yaml

from byzwire.deploy import paths

Table = dict[str, Any]

_IMAGE = "byzwire:local"
_CONFINED = {"security_opt": ["no-new-privileges:true"], "cap_drop": ["ALL"]}
_BYZWIRE = {"image": _IMAGE, "pull_policy": "never", "read_only": True, "tmpfs": ["/tmp"], **_CONFINED}
_NODE = {"restart": "on-failure:10", "networks": ["training"], "stop_grace_period": "30s"}
_SERVER = f"server:{paths.GRPC_PORT}"
_METRICS = f"0.0.0.0:{paths.METRICS_PORT}"
_PROJECT = f"./project:{paths.EXPERIMENT.parent}:ro"


@dataclass(frozen=True)
class Deployment:
    workers: int
    attacks: Mapping[int, Table]
    shards: Mapping[int, str]  # Each worker's private file, by its name in that worker's own folder.
    server_rate: str | None = None
    worker_rate: str | None = None
    pace: float = 0.0
    build: bool = False  # The project lies in a clone's docker folder, so it can build the image.
    pretrained: bool = False
    gpus: bool = False


def compose_file(project: Deployment) -> str:
    workers = {f"worker-{worker}": _worker(project, worker) for worker in range(project.workers)}
    services = {"setup": _setup(project), "server": _server(project), **workers, **_dashboards()}
    mounted = (mount.partition(":")[0] for service in services.values() for mount in service["volumes"])
    content = {
        **({"name": "byzwire-demo"} if project.build else {}),
        "services": services,
        "networks": {"training": {"internal": True}, "dashboards": {}},
        "volumes": {name: {} for name in mounted if not name.startswith(".")},
    }
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=110)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _literal(text: str) -> str:
    """Keep compose from reading a user's text as variables."""
    return text.replace("$", "$$")


def _as_root(*capabilities: str) -> Table:
    return {"user": "0", "cap_add": [*capabilities, "SETUID", "SETGID"]}


def _gpus(project: Deployment) -> Table:
    gpu = {"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}
    return {"deploy": {"resources": {"reservations": {"devices": [gpu]}}}} if project.gpus else {}


def _hub_variables(project: Deployment) -> Table:
    return {"HF_HUB_CACHE": str(paths.HUB), "HF_HUB_OFFLINE": "1"} if project.pretrained else {}


def _private(project: Deployment, name: str) -> list[str]:
    return [f"./private/{name}:{paths.PRIVATE}:ro"] if project.shards else []


def _setup(project: Deployment) -> Table:
    holders = ["server", *(f"worker-{worker}" for worker in range(project.workers))]
    arguments = {"BASE_IMAGE": "${BASE_IMAGE:-python:3.11-slim}"}
    build = {"build": {"context": "..", "dockerfile": "docker/Dockerfile", "args": arguments}}
    return {
        **_BYZWIRE,
        **(build if project.build else {}),
        **_as_root("CHOWN"),
        "command": ["setup", *([_literal(str(paths.PRIVATE / project.shards[0]))] if project.shards else [])],
        "network_mode": "none",
        **_gpus(project),
        **({"environment": _hub_variables(project)} if project.pretrained else {}),
        "volumes": [
            _PROJECT,
            *_private(project, "worker-0"),
            f"kernels:{paths.KERNELS}",
            *(f"keys-{name}:{paths.KEYS / name}" for name in holders),
        ],
    }


def _node(project: Deployment, name: str, rate: str | None, environment: Table, volume: str) -> Table:
    variables = {"KEYS": str(paths.KEYS), "METRICS": _METRICS, **environment, "RATE": rate}
    return {
        **_BYZWIRE,
        **_NODE,
        **(_as_root("NET_ADMIN") if rate else {}),
        **_gpus(project),
        "environment": {f"BYZWIRE_{key}": value for key, value in variables.items() if value is not None}
        | _hub_variables(project)
        | {"no_proxy": "server"},  # Docker may hand its own proxy to every container.
        "volumes": [
            _PROJECT,
            *_private(project, name),
            f"kernels:{paths.KERNELS}:ro",
            f"keys-{name}:{paths.KEYS}:ro",
            volume,
        ],
    }


def _server(project: Deployment) -> Table:
    environment = {"PACE": f"${{BYZWIRE_PACE:-{project.pace:g}}}"}
    listen = ["--listen", f"0.0.0.0:{paths.GRPC_PORT}", "--out", str(paths.RUN), "--resume"]
    return {
        **_node(project, "server", project.server_rate, environment, f"runs:{paths.RUN.parent}"),
        "command": ["server", str(paths.EXPERIMENT), *listen],
        "depends_on": {"setup": {"condition": "service_completed_successfully"}},
        "healthcheck": {
            "test": ["CMD", "byzwire", "health", "--server", f"127.0.0.1:{paths.GRPC_PORT}"],
            "interval": "5s",
            "timeout": "20s",
            "start_period": "10m",
        },
    }


def _worker(project: Deployment, worker: int) -> Table:
    name, attack, shard = f"worker-{worker}", project.attacks.get(worker), project.shards.get(worker)
    environment = {
        "SERVER": _SERVER,
        "ID": str(worker),
        "STATE": str(paths.STATE),
        "ATTACK": attack and _literal(_inline(attack)),
        "DATA": shard and _literal(str(paths.PRIVATE / shard)),
    }
    return {
        **_node(project, name, project.worker_rate, environment, f"state-{name}:{paths.STATE}"),
        "command": ["worker", str(paths.EXPERIMENT)],
        "depends_on": {"server": {"condition": "service_healthy"}},
    }


def _inline(table: Table) -> str:
    """A TOML inline table. tomli-w writes those only as members of a nested list."""
    return tomli_w.dumps({"x": [[table]]}).partition("[")[2].strip("[], \n")


def _dashboards() -> Table:
    grafana = {
        "AUTH_ANONYMOUS_ENABLED": "true",
        "AUTH_DISABLE_LOGIN_FORM": "true",
        "SECURITY_DISABLE_INITIAL_ADMIN_CREATION": "true",
        "ANALYTICS_REPORTING_ENABLED": "false",
        "ANALYTICS_CHECK_FOR_UPDATES": "false",
        "ANALYTICS_CHECK_FOR_PLUGIN_UPDATES": "false",
        "NEWS_NEWS_FEED_ENABLED": "false",
        "PLUGINS_PREINSTALL_DISABLED": "true",
        "DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH": "/etc/grafana/provisioning/dashboards/byzwire.json",
    }
    return {
        "prometheus": {
            "image": "${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}",
            **_CONFINED,
            "networks": ["training", "dashboards"],
            "ports": ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"],
            "volumes": ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"],
        },
        "grafana": {
            "image": "${GRAFANA_IMAGE:-grafana/grafana:12.1.0}",
            **_CONFINED,
            "environment": {f"GF_{key}": value for key, value in grafana.items()},
            "networks": ["dashboards"],
            "ports": ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"],
            "volumes": [
                f"./grafana/{part}:/etc/grafana/provisioning/{part}:ro"
                for part in ("dashboards", "datasources")
            ],
        },
    }
