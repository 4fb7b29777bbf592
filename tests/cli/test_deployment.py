"""`byzwire server`, `worker` and `keys`, as separate processes."""

import re
import shutil
import signal
import stat

import numpy as np
import pytest
from safetensors.numpy import load_file

import byzwire
from support.abuse import endure, flood_connections
from support.experiments import make_blobs, same_model, small, write_libsvm, write_toml
from support.monitoring import scrape
from support.processes import free_address, model_in, rounds_done, summary_in, until

ENDLESS = {"rounds": 10**8, "eval_every": 5, "checkpoint_every": 20}


def rounds_of(metrics, worker):
    return float(re.search(rf'byzwire_worker_rounds_total{{worker="{worker}"}} (\S+)', scrape(metrics))[1])


@pytest.mark.slow
def test_keys_are_private_and_never_replaced(processes, blobs, tmp_path):
    file = write_toml(tmp_path / "x.toml", small(blobs))
    processes.start("keys", file, "--out", "keys", "--host", "ps.example", "--host", "192.0.2.1").succeed()
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "keys").iterdir()}
    del modes["server.crt"]
    assert modes == dict.fromkeys(
        ["server.key", "server.secret", *(f"worker-{n}.token" for n in range(7))], 0o600
    )
    assert "already holds" in processes.refused("keys", file, "--out", "keys")
    assert "no port" in processes.refused("keys", file, "--out", "other", "--host", "ps.example:7700")


@pytest.mark.slow
def test_bad_command_lines_are_refused(processes, blobs, tmp_path):
    file = write_toml(tmp_path / "x.toml", small(blobs))
    server = ("server", file, "--out", "out", "--listen", "127.0.0.1:0")
    worker = ("worker", file, "--server", free_address(), "--id")
    assert "--insecure" in processes.refused(*server)
    assert "--insecure" in processes.refused(*worker, "0")
    assert "server.secret: cannot be read" in processes.refused(*server, "--keys", "absent")
    assert "HOST:PORT" in processes.refused(*server[:-1], "7700", "--insecure")
    assert "from 0 to 6" in processes.refused(*worker, "7", "--insecure")
    assert "did you mean alie" in processes.refused(*worker, "0", "--insecure", "--attack", "alia")
    assert "data.features" in processes.refused(*worker, "0", "--insecure", "--data", blobs)
    private = ("--set", "data={features=12, classes=2}", "--set", 'attackers={attack="alie"}')
    assert "private" in processes.refused(*server, "--insecure", *private)
    assert not (tmp_path / "out").exists()


def test_a_worker_gives_up_when_its_patience_ends(processes, blobs, tmp_path):
    file = write_toml(tmp_path / "x.toml", small(blobs))
    worker = processes.worker(file, free_address(), [0], "--insecure", "--patience", "0.1")
    assert worker.wait() == 1 and "gave up" in worker.output


@pytest.mark.slow
def test_a_signalled_worker_does_not_sit_out_its_long_step(processes, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import threading\n"
        "class Slow:\n"
        "    dim = 2\n"
        "    def loss(self, x, batch): return 0.0\n"
        "    def gradient(self, x, batch):\n"
        "        if threading.current_thread() is not threading.main_thread() and batch.worker == 0:\n"
        "            print('stepping', flush=True)\n"
        "            threading.Event().wait()\n"
        "        return x\n"
    )
    table = {"workers": 1, "model": {"kind": "numpy", "factory": "slow.py:Slow"}, "method": {"step": 1}}
    file = write_toml(tmp_path / "x.toml", table)
    worker = processes.worker(file, processes.server(file, "--insecure")[1], [0], "--insecure")
    worker.expect("stepping")
    worker.popen.terminate()
    assert worker.wait() == 130


@pytest.mark.lowest
@pytest.mark.slow
def test_tls_and_tokens(processes, blobs, tmp_path):
    table = small(blobs, **ENDLESS | {"grace": 60})
    file, keys, metrics = write_toml(tmp_path / "x.toml", table), tmp_path / "keys", free_address()
    for folder in ("keys", "other"):
        processes.start("keys", file, "--out", folder).succeed()
    (tmp_path / "stolen").mkdir()
    shutil.copy(keys / "server.crt", tmp_path / "stolen")
    shutil.copy(keys / "worker-1.token", tmp_path / "stolen/worker-0.token")
    secrets = [
        path.read_text().splitlines()[-2 if path.suffix == ".key" else 0]
        for path in keys.iterdir()
        if path.suffix != ".crt"
    ]

    server, address = processes.server(file, "--keys", keys, "--metrics", metrics)
    processes.worker(file, address, range(6), "--keys", keys)
    last = processes.worker(file, address, [6], "--keys", keys)
    until(lambda: rounds_done(tmp_path / "out") >= 5)
    impostor = processes.worker(file, address, [0], "--keys", "stolen")
    assert impostor.wait() == 2 and "wrong or revoked token" in impostor.output
    for options in (["--insecure"], ["--keys", "other"]):
        outsider = processes.worker(file, address, [0], *options, "--patience", "0")
        assert outsider.wait() == 1 and "gave up" in outsider.output
    second = processes.start("server", file, "--listen", address, "--out", "second", "--keys", keys)
    assert second.wait() == 2 and "port is in use" in second.output and not (tmp_path / "second").exists()
    assert "byzwire_missed_replies_total 0.0" in scrape(metrics)

    (keys / "worker-6.token").rename(tmp_path / "aside")
    assert last.wait() == 2 and "revoked" in last.output
    written = [scrape(metrics).encode()]
    server.popen.terminate()
    assert server.wait() == 130
    written += [process.output.encode() for process in processes.started]
    written += [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(secret.encode() in text for secret in secrets for text in written)


@pytest.mark.slow
def test_private_shards_with_a_server_that_has_no_data(processes, tmp_path):
    features, labels = make_blobs(rows=400)
    features[:100, -1] = 0
    shards = [np.flatnonzero(labels[:100] == 0), range(100, 200), range(200, 300), []]
    write_libsvm(tmp_path / "test", features[300:], labels[300:])
    data = {"features": 12, "classes": [0, 1], "test": "test"}
    table = small(None, data=data, workers=4, defense={"tolerate": 1}, rounds=200, join_timeout=2)
    file, address, workers = write_toml(tmp_path / "x.toml", table), free_address(), []
    for worker, rows in enumerate(shards):
        shard = write_libsvm(tmp_path / f"shard{worker}", features[list(rows)], labels[list(rows)])
        env = {
            "BYZWIRE_SERVER": address,
            "BYZWIRE_ID": str(worker),
            "BYZWIRE_DATA": str(shard),
            "BYZWIRE_INSECURE": "1",
        }
        workers.append(processes.start("worker", file, env=env))
    empty = workers.pop()
    assert empty.wait() == 2 and "shard3: the file holds no rows" in empty.output
    for worker in workers:
        worker.expect("waits for the server")
    processes.server(file, "--insecure", "--set", "join_timeout=4", listen=address)[0].succeed()
    for worker in workers:
        worker.succeed()
    summary = summary_in(tmp_path / "out")
    assert summary["test_accuracy"] > 0.7 and summary["grad_norm_sq"] is None
    assert summary["share_of_rounds"] == [1, 1, 1, 0]


@pytest.mark.parametrize("method", ["byz-ef21-bc", "byz-dasha-page"])
@pytest.mark.slow
def test_killed_workers_rejoin_and_the_mirror_rule_holds(processes, blobs, tmp_path, method):
    """Three die. One is rejected on its way back, and then all three are frozen for a while, and so late."""
    table = small(
        blobs, method, workers=10, defense={"tolerate": 3}, grace=0.1, **ENDLESS | {"checkpoint_every": 10**6}
    )
    file, out, metrics = write_toml(tmp_path / "x.toml", table), tmp_path / "out", free_address()
    server, address = processes.server(file, "--insecure", "--metrics", metrics)
    options = ("--insecure", "--state", "state")
    processes.worker(file, address, range(7), *options)
    victims = processes.worker(file, address, [7, 8, 9], *options)
    until(lambda: rounds_done(out) >= 10)
    victims.kill()
    liar = processes.worker(file, address, [7], *options, "--attack", "nan")
    server.expect("worker 7 was rejected")
    liar.kill()

    def contribute(ids):
        before = {worker: rounds_of(metrics, worker) for worker in ids}
        until(lambda: all(rounds_of(metrics, worker) > count + 50 for worker, count in before.items()))

    restarted = processes.worker(file, address, [7, 8, 9], *options)
    contribute([7, 8, 9])
    restarted.popen.send_signal(signal.SIGSTOP)
    contribute([0])
    restarted.popen.send_signal(signal.SIGCONT)
    contribute([7, 8, 9])
    assert "missed the deadline" in server.output
    server.popen.terminate()
    assert server.wait() == 130

    [path] = (out / "checkpoints/server").glob("round-*")
    rows, checked = load_file(path)["rows"], set()
    for saved in (tmp_path / "state").glob(f"*/{path.name}"):
        worker = int(saved.parent.name.removeprefix("worker-"))
        np.testing.assert_array_equal(load_file(saved)["g"], rows[worker])
        checked.add(worker)
    assert checked == set(range(10))


@pytest.mark.slow
def test_below_its_quorum_the_server_stops_with_a_checkpoint_and_names_the_missing(
    processes, blobs, tmp_path
):
    file, out = (
        write_toml(tmp_path / "x.toml", small(blobs, **ENDLESS | {"checkpoint_every": 10**6})),
        tmp_path / "out",
    )
    address = free_address()
    survivors, victims = (
        processes.worker(file, address, ids, "--insecure") for ids in (range(4), range(4, 7))
    )
    for process in (survivors, victims):
        process.expect("waits for the server")
    server, _ = processes.server(
        file, "--insecure", "--set", "join_timeout=3", "--set", "round_timeout=1", listen=address
    )
    until(lambda: rounds_done(out) >= 10)
    victims.kill()
    assert server.wait() == 1 and "missing: 4, 5, 6" in server.output
    done = summary_in(out)["rounds"]
    processes.worker(file, address, range(4, 7), "--insecure")
    server, _ = processes.server(
        file, "--insecure", "--resume", "--set", f"rounds={done + 20}", listen=address
    )
    assert f"resuming from round {done}" in server.succeed()
    assert "so it resyncs" in survivors.succeed()


@pytest.mark.parametrize("ending", ["kill the server", "signal everyone"])
@pytest.mark.slow
def test_separate_processes_resume_bit_for_bit(processes, blobs, tmp_path, ending):
    table = small(blobs, "byz-dasha-page", "ipm", grace=60, **ENDLESS)
    file, out = write_toml(tmp_path / "x.toml", table), tmp_path / "out"
    server, address = processes.server(file, "--insecure")

    def start_workers():
        return [
            processes.worker(file, address, ids, "--insecure", "--state", "state")
            for ids in (range(5), [5, 6])
        ]

    workers = start_workers()
    until(lambda: rounds_done(out) >= 50)
    if ending == "kill the server":
        server.kill()
    else:
        for process in (*workers, server):
            process.popen.send_signal(signal.SIGTERM)
        assert [process.wait() for process in (*workers, server)] == [130] * 3
        workers = start_workers()
    rounds = rounds_done(out) + 40
    processes.server(file, "--insecure", "--resume", "--set", f"rounds={rounds}", listen=address)[0].succeed()
    for worker in workers:
        worker.succeed()
    assert same_model(model_in(out), byzwire.run(table | {"rounds": rounds}, simulate=True).model)


@pytest.mark.lowest
@pytest.mark.slow
def test_a_flood_of_connections_does_not_fill_the_servers_memory(processes):
    before, sizes, rounds = endure(processes, flood_connections, seconds=3)
    assert max(sizes) < before + 150 and rounds > 0
