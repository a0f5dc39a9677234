"""Whatever other deploys do, and wherever one is killed, the live bundle is whole."""

import json
import os
import random
import signal
import time

import pytest

import edgekit
from edgekit.bundle import sha256


@pytest.fixture
def deploy(board, tmp_path):
    (config := tmp_path / "edgekit.toml").write_text(board.table())
    return lambda bundle, **options: edgekit.deploy(
        bundle.path, cpu=True, name="net", config=config, **options
    )


def live_files(board):
    """The live bundle's hashes, which its files must have."""
    live = board.bundles / "net"
    hashes = json.loads((live / ".edgekit").read_text())["hashes"]
    assert {name: sha256(live / name) for name in hashes} == hashes
    return hashes["sim.onnx"]


def forked(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("rounds", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_deploys_that_race_or_are_killed_leave_a_whole_bundle(board, make_bundle, deploy, rounds):
    bundles, rng = [make_bundle(gain, padding=2_000_000) for gain in (1.0, 2.0, 3.0)], random.Random(0)
    start = time.monotonic()
    deploy(bundles[0])
    seconds = time.monotonic() - start
    for _ in range(rounds):
        chosen = rng.choices(bundles, k=3)
        children = [forked(lambda bundle=bundle: deploy(bundle)) for bundle in chosen]
        time.sleep(rng.uniform(0, 2.5 * seconds))
        for child in children[1:]:
            os.kill(child, signal.SIGKILL)
            time.sleep(rng.uniform(0, seconds / 4))
        survivor, *_ = (os.waitpid(child, 0)[1] for child in children)
        assert survivor == 0
        deploy(last := rng.choice(bundles))
        for _ in range(3):  # late bytes and late swaps would come now
            assert live_files(board) == last.manifest.files["sim.onnx"]
            time.sleep(0.03)


def test_a_writer_that_outlives_its_deploy_cannot_reach_the_next(board, make_bundle, deploy, monkeypatch):
    bundle = make_bundle()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("edgekit.boards.remote_folder.RemoteFolder.swap_in", lambda *_: 1 / 0)
        deploy(bundle)
    with next(board.bundles.glob(".net.deploying/*/sim.onnx")).open("ab") as late:
        assert deploy(bundle).sent_bytes == 0
        late.write(b"late")
    assert live_files(board) == bundle.manifest.files["sim.onnx"]


def test_files_that_the_user_added_stay_through_deploy_and_rollback(board, make_bundle, deploy):
    deploy(first := make_bundle(1.0))
    live = board.bundles / "net"
    (live / "dataset.yaml").write_text("mine")
    deploy(make_bundle(2.0))
    assert (live / "dataset.yaml").read_text() == "mine"
    (live / "dataset.yaml").write_text("edited")
    (live / "my notes").symlink_to("elsewhere")
    deploy(first, rollback=True)
    assert ((live / "dataset.yaml").read_text(), os.readlink(live / "my notes")) == ("edited", "elsewhere")
    assert live_files(board) == first.manifest.files["sim.onnx"]
