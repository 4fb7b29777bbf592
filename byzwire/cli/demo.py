"""The experiment that `byzwire run` runs with no file, and the two runs that put it in perspective."""

from pathlib import Path

from byzwire.common.config.schema import Settings
from byzwire.common.memory import size_text
from byzwire.common.storage.results import Summary
from byzwire.runtime.api import quiet, run

FILE = Path(__file__).with_name("demo.toml")


def comparison(settings: Settings, summary: Summary) -> str:
    """Simulate the same attack without compression, and against the plain mean."""
    table = settings.as_table(given_only=True)
    dense = table | {"method": table["method"] | {"uplink": "identity", "downlink": "identity"}}
    mean = table | {"defense": table["defense"] | {"chain": ["mean"]}}
    with quiet():
        others = [run(variant, simulate=True).summary for variant in (dense, mean)]
    lines = [f"{'Under the same attack':<28}{'test accuracy':>14}{'message bytes':>15}"]
    names = ("this run", "dense (simulated)", "plain mean (simulated)")
    sizes = [sum(result["bytes"]["message"].values()) for result in (summary, *others)]
    for name, result, size in zip(names, (summary, *others), sizes, strict=True):
        accuracy = "-" if result["test_accuracy"] is None else f"{result['test_accuracy']:.1%}"
        lines.append(f"  {name:<26}{accuracy:>14}{size_text(size):>15}")
    return "\n".join([*lines, f"Dense training sends {sizes[1] / sizes[0]:.1f} times the bytes of this run."])
