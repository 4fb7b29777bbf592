"""Draw the README's figure: the Fashion-MNIST example with and without compression and defence."""

import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

import byzwire

ROOT = Path(__file__).parents[1]
BASE = tomllib.loads((ROOT / "examples/fashion-mnist/mlp.toml").read_text()) | {
    "rounds": 400,
    "eval_every": 8,
}
BASE["model"]["factory"] = f"{ROOT}/examples/fashion-mnist/net.py:mlp"
RUNS = {
    "robust, 1.5% sent": ("#0072b2", {}),
    "robust, dense": ("#777777", {"method": BASE["method"] | {"uplink": "identity", "downlink": "identity"}}),
    "plain mean, 1.5% sent": ("#d55e00", {"defense": {"chain": "mean"}}),
}


def history(changes):
    return byzwire.run(BASE | changes, simulate=True).history[1:]


if __name__ == "__main__":
    figure = Figure((7, 2.9), layout="constrained")
    axes = figure.subplots()
    with ProcessPoolExecutor() as pool:
        histories = pool.map(history, [changes for _, changes in RUNS.values()])
    for (title, (colour, _)), rows in zip(RUNS.items(), histories, strict=True):
        sent = [row["message_bytes_up"] + row["message_bytes_down"] for row in rows]
        axes.plot(sent, [row["test_accuracy"] for row in rows], color=colour, linewidth=2)
        end = sent[-1], rows[-1]["test_accuracy"]
        axes.annotate(
            f"{title}: {end[1]:.0%}", end, (0, 7), textcoords="offset points", ha="center", color=colour
        )
    axes.set(
        xscale="log", xlim=(4e6, 2e10), ylim=(0, 1), xlabel="bytes sent, both ways", ylabel="test accuracy"
    )
    axes.set_title("Fashion-MNIST, 3 of 16 workers attacking", fontsize=11)
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/figures/why.png", dpi=110)
