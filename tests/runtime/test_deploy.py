import json
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from edgekit.hosts.ssh import SshHost
from edgekit.runtime.deployments import Deployment, last_deployment
from tests.support import servers


@pytest.fixture(autouse=True)
def config(board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edgekit.toml").write_text(board.table())
    return tmp_path / "edgekit.toml"


def contents(folder):
    return {name: (folder / name).read_bytes() for name in ("manifest.json", "sim.onnx")}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def command(bundle, *flags):
    return CliRunner().invoke(cli, ["deploy", str(bundle.path), "--board", "tda4vm", "--json", *flags])


def test_deploy_copies_and_records(board, make_bundle):
    bundle = make_bundle()
    assert last_deployment(bundle) is None
    done = command(bundle, "--cpu")
    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["folder"] == str(board.bundles / "net")
    assert contents(board.bundles / "net") == contents(bundle.path)
    assert last_deployment(bundle) == Deployment("tda4vm", cpu=True)


def test_a_bare_host_name_deploys_into_the_logins_home(board, make_bundle, config):
    config.unlink()
    bundle = make_bundle()
    edgekit.deploy(bundle.path, board="root@tda4vm", cpu=True)
    assert contents(board.home / "edgekit/net") == contents(bundle.path)


@pytest.mark.parametrize(
    ("fields", "flags", "cause"),
    [
        ({}, [], "not compiled"),
        ({"compiled": True}, [], "fails verification"),
        ({"opset": 21}, ["--cpu"], "opset 21"),
        ({"files": {"sim.onnx": "0" * 64}}, ["--cpu"], "differs from the manifest"),
    ],
)
def test_an_unfit_bundle_is_refused_before_copying(board, make_bundle, fields, flags, cause):
    done = command(make_bundle(**fields), *flags)
    assert done.exit_code == 1
    assert cause in json.loads(done.stdout)["error"]["cause"]
    assert not board.bundles.exists()


def test_an_unreachable_board_is_the_environments_fault(make_bundle, home, closed_port):
    servers.point_ssh_at(home, closed_port)
    bundle = make_bundle()
    done = command(bundle, "--cpu")
    assert (done.exit_code, last_deployment(bundle)) == (3, None)
    assert "Cannot reach" in done.stderr


def test_the_flag_accepts_an_unknown_host_key(make_bundle, home):
    (home / ".ssh/known_hosts").unlink()
    bundle = make_bundle()
    assert command(bundle, "--cpu").exit_code == 3
    assert command(bundle, "--cpu", "--accept-host-key").exit_code == 0


def test_a_deploy_killed_half_way_leaves_the_last_bundle(board, make_bundle):
    good, new = make_bundle(2.0), make_bundle(3.0, padding=2_000_000)
    edgekit.deploy(good.path, cpu=True)
    script = """
import os, signal, sys, edgekit
from edgekit.hosts.ssh import SshHost
put = SshHost.put
def die_inside_a_large_file(sent):
    if sent > 100_000:
        os.kill(os.getpid(), signal.SIGKILL)
SshHost.put = lambda host, source, to, advance: put(host, source, to, die_inside_a_large_file)
edgekit.deploy(sys.argv[1], cpu=True)
"""
    assert subprocess.run([sys.executable, "-c", script, new.path]).returncode == -signal.SIGKILL
    assert contents(board.bundles / "net") == contents(good.path)
    assert last_deployment(new) is None

    edgekit.deploy(new.path, cpu=True)
    assert contents(board.bundles / "net") == contents(new.path)
    assert names(board.bundles) == ["net"]


def test_a_damaged_copy_is_not_swapped_in(board, make_bundle, monkeypatch):
    good = make_bundle(2.0)
    edgekit.deploy(good.path, cpu=True)
    put = SshHost.put
    monkeypatch.setattr(SshHost, "put", lambda host, source, to, _: put(host, good.path / source.name, to))
    with pytest.raises(edgekit.CheckFailed, match="arrived damaged"):
        edgekit.deploy(make_bundle(3.0).path, cpu=True)
    assert contents(board.bundles / "net") == contents(good.path)


def test_a_folder_that_edgekit_did_not_make_is_left_alone(board, make_bundle):
    (board.bundles / "net/mine").mkdir(parents=True)
    servers.hand_over(board.bundles)
    with pytest.raises(edgekit.InputError, match="not made by edgekit"):
        edgekit.deploy(make_bundle().path, cpu=True)
    assert names(board.bundles / "net") == ["mine"]


@pytest.mark.parametrize(
    ("name", "folder"),
    [('a\'b "c" $(touch d); * 模型',) * 2, ("-n", "-n"), ("../up", "_._up"), ("..", "_.")],
)
def test_names_stay_text(board, make_bundle, config, name, folder):
    parent = board.folder / "my `echo x` $HOME"
    config.write_text(board.table(dir=parent))
    bundle = make_bundle(name=name)
    edgekit.deploy(bundle.path, cpu=True)
    assert (names(board.folder), names(parent)) == ([parent.name], [folder])
    assert contents(parent / folder) == contents(bundle.path)
