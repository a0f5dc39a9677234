import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import edgekit
from edgekit.boards import Deployment, last_deployment, record_deployment
from edgekit.bundle import SIM, sha256
from edgekit.cli import cli
from edgekit.hosts.ssh import SshHost
from tests.support import servers
from tests.support.links import relay
from tests.support.tidl_files import write_bundle

REAL = Path(__file__).parents[3] / "shared" / "artifacts"
needs_real = pytest.mark.skipif(not REAL.is_dir(), reason="TI's real artifacts are absent")


@pytest.fixture(autouse=True)
def config(board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edgekit.toml").write_text(board.table())
    return tmp_path / "edgekit.toml"


def contents(folder):
    return {name: (folder / name).read_bytes() for name in ("manifest.json", "sim.onnx")}


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".lock")


def command(bundle, *flags):
    return CliRunner().invoke(cli, ["deploy", str(bundle.path), "--board", "tda4vm", "--json", *flags])


@pytest.mark.parametrize("board", ["dropbear", "openssh"], indirect=True)
def test_deploy_copies_and_records(board, make_bundle):
    bundle = make_bundle()
    assert last_deployment(bundle) is None
    done = command(bundle, "--cpu")
    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["folder"] == str(board.bundles / "net")
    assert contents(board.bundles / "net") == contents(bundle.path)
    assert last_deployment(bundle) == Deployment("tda4vm", cpu=True, name="net")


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
SshHost.put = lambda host, source, to, *_: put(host, source, to, die_inside_a_large_file)
edgekit.deploy(sys.argv[1], cpu=True, name="net")
"""
    assert subprocess.run([sys.executable, "-c", script, new.path]).returncode == -signal.SIGKILL
    assert contents(board.bundles / "net") == contents(good.path)
    assert last_deployment(new) is None

    edgekit.deploy(new.path, cpu=True, name="net")
    assert contents(board.bundles / "net") == contents(new.path)
    assert names(board.bundles) == [".net.previous", "net"]


def test_a_damaged_copy_is_not_swapped_in(board, make_bundle, monkeypatch):
    good = make_bundle(2.0)
    edgekit.deploy(good.path, cpu=True)
    put = SshHost.put
    monkeypatch.setattr(SshHost, "put", lambda host, source, to, *_: put(host, good.path / source.name, to))
    with pytest.raises(edgekit.CheckFailed, match="arrived damaged"):
        edgekit.deploy(make_bundle(3.0).path, cpu=True, name="net")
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
    bundle, before = make_bundle(name=name), names(board.folder)
    edgekit.deploy(bundle.path, cpu=True)
    assert (names(board.folder), names(parent)) == ([*before, parent.name], [folder])
    assert contents(parent / folder) == contents(bundle.path)


@pytest.fixture
def compiled(tmp_path):
    return write_bundle(tmp_path / "compiled", compiled=True)


@pytest.fixture
def _no_pauses(monkeypatch):
    monkeypatch.setattr("edgekit.boards.upload._PAUSES", (0.1, 0.1))


def test_a_matching_board_leaves_no_doubt(board, compiled):
    board.pose_as("j721e", "11_02_00")
    assert edgekit.deploy(compiled).warnings == ()


@pytest.mark.parametrize(
    ("chip", "tag", "table", "cause"),
    [
        ("j721e", "08_02_00", {}, "for SDK 11.2, and tda4vm runs SDK 8.2"),
        ("j721e", "08_02_00", {"sdk": "11.2"}, "runs SDK 8.2"),
        ("j721e", "", {"sdk": "09_02_06_00"}, "runs SDK 9.2, by edgekit.toml"),
        ("am62a7", "11_02_00", {}, "am62a7 chip"),
    ],
)
def test_another_chip_or_sdk_is_refused_before_copying(board, compiled, config, chip, tag, table, cause):
    board.pose_as(chip, tag)
    config.write_text(board.table(**table))
    with pytest.raises(edgekit.CheckFailed, match=cause):
        edgekit.deploy(compiled)
    assert not board.bundles.exists()


def test_a_board_that_does_not_tell_is_refused_until_its_table_does(board, compiled, config):
    for name in ("compatible", "init_script.sh"):
        (board.folder / name).unlink()
    for table, missing in (({}, "chip"), ({"chip": "j721e"}, "SDK")):
        config.write_text(board.table(**table))
        with pytest.raises(edgekit.CheckFailed, match=f"does not tell its {missing}"):
            edgekit.deploy(compiled)
    assert not board.bundles.exists()
    config.write_text(board.table(chip="j721e", sdk="11.2"))
    assert edgekit.deploy(compiled).warnings == ()


def test_a_full_disk_leaves_the_record_of_the_last_deployment(make_bundle, monkeypatch):
    def full(file):
        raise OSError(28, "No space left on device")

    record_deployment(bundle := make_bundle(), Deployment("old", cpu=False))
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space left"):
        record_deployment(bundle, Deployment("new", cpu=False))
    assert last_deployment(bundle) == Deployment("old", cpu=False)


@pytest.mark.parametrize("left", [None, b""])
def test_a_missing_or_empty_net_is_never_deployed(board, compiled, left):
    net = next(compiled.glob("artifacts/*net.bin"))
    net.unlink() if left is None else net.write_bytes(left)
    with pytest.raises(edgekit.CheckFailed, match="fails verification"):
        edgekit.deploy(compiled)
    assert not board.bundles.exists()


def test_a_full_board_is_refused_before_copying(board, make_bundle, monkeypatch):
    monkeypatch.setattr("edgekit.boards.upload._SPARE_BYTES", 10 * shutil.disk_usage(board.folder).total)
    with pytest.raises(edgekit.EnvironmentFault, match=r"has [\d.]+ .B free for"):
        edgekit.deploy(make_bundle().path, cpu=True)
    assert not list(board.bundles.rglob(SIM))


def test_only_what_differs_is_sent(board, make_bundle):
    bundle, there = make_bundle(padding=100_000), board.bundles / "net"
    first = edgekit.deploy(bundle.path, cpu=True)
    assert first.sent_bytes == first.bytes > 100_000
    assert edgekit.deploy(bundle.path, cpu=True).sent_bytes == 0
    assert names(board.bundles) == ["net"]

    replace(bundle.manifest, bits=16).write(bundle.path)
    assert edgekit.deploy(bundle.path, cpu=True).sent_bytes == (bundle.path / "manifest.json").stat().st_size
    (there / SIM).write_text("damaged")
    assert edgekit.deploy(bundle.path, cpu=True).sent_bytes == (bundle.path / SIM).stat().st_size
    assert contents(there) == contents(bundle.path)


@pytest.mark.usefixtures("_no_pauses")
def test_a_dropped_connection_resumes_inside_a_file(board, make_bundle, home):
    bundle = make_bundle(padding=8_000_000)
    with relay(board, home, 6_000_000) as link:
        edgekit.deploy(bundle.path, cpu=True)
    assert contents(board.bundles / "net") == contents(bundle.path)
    assert link.connections == 2
    assert link.carried < 12_000_000  # starting the file again would take 14 MB


@pytest.mark.usefixtures("_no_pauses")
def test_a_link_that_keeps_dropping_is_given_up(board, make_bundle, home):
    bundle = make_bundle(padding=1_000_000)
    with relay(board, home, *[100_000] * 9) as link, pytest.raises(edgekit.EnvironmentFault, match="3 tries"):
        edgekit.deploy(bundle.path, cpu=True)
    assert (link.connections, (board.bundles / "net").exists()) == (3, False)


def test_a_rollback_brings_back_the_bundle_before(board, make_bundle):
    old, new, there = make_bundle(2.0), make_bundle(3.0), board.bundles / "net"
    edgekit.deploy(old.path, cpu=True)
    assert "no earlier version" in command(old, "--rollback").stderr
    assert str(old.path) in edgekit.deploy(new.path, cpu=True, name="net").warnings[0]

    assert json.loads(command(new, "--rollback").stdout)["bundle"] == str(old.path)
    assert contents(there) == contents(old.path)
    edgekit.deploy(name="net", rollback=True)
    assert contents(there) == contents(new.path)

    (board.bundles / ".net.previous" / SIM).write_text("damaged")
    assert command(new, "--rollback").exit_code == 1
    assert contents(there) == contents(new.path)


def test_a_power_cut_inside_the_swap_is_mended(board, make_bundle):
    bundle = make_bundle()
    edgekit.deploy(bundle.path, cpu=True)
    (board.bundles / ".net.deploying").mkdir()
    (board.bundles / "net").rename(board.bundles / ".net.deploying/old")
    servers.hand_over(board.bundles)
    assert edgekit.deploy(bundle.path, cpu=True).sent_bytes == 0
    assert contents(board.bundles / "net") == contents(bundle.path)


def test_two_bundles_of_one_name_live_side_by_side(board, make_bundle):
    first, second = make_bundle(2.0), make_bundle(3.0)
    edgekit.deploy(first.path, cpu=True)
    with pytest.raises(edgekit.InputError, match=r"(?s)holds another bundle.*--name"):
        edgekit.deploy(second.path, cpu=True)
    edgekit.deploy(second.path, cpu=True, name="rear camera")
    assert edgekit.deploy(second.path, cpu=True).folder.endswith("/rear camera")
    assert contents(board.bundles / "net") == contents(first.path)
    assert contents(board.bundles / "rear camera") == contents(second.path)


@pytest.mark.parametrize("name", ["", "a/b", "..", ".net.previous"])
def test_a_name_is_one_visible_folder(make_bundle, name):
    assert command(make_bundle(), "--cpu", "--name", name).exit_code == 2


def test_the_printed_command_runs_infer_py(board, make_bundle, config):
    bundle = make_bundle(name="it's mine")
    (bundle.path / "infer.py").write_text("import sys; print(sys.argv[1:])")
    files = bundle.manifest.files | {"infer.py": sha256(bundle.path / "infer.py")}
    replace(bundle.manifest, files=files).write(bundle.path)
    config.write_text(board.table(dir=f"{board.folder.name}/my models"))
    printed = CliRunner().invoke(cli, ["deploy", str(bundle.path), "--cpu"]).stdout
    [line] = [line for line in printed.splitlines() if "infer.py" in line]
    done = subprocess.run(["sh", "-c", line], env={"HOME": board.home}, capture_output=True, text=True)
    assert done.stdout == "['INPUT', '--cpu']\n"


@needs_real
def test_a_plain_model_goes_to_a_board_of_its_sdk(board, tmp_path):
    model = shutil.copytree(REAL / "alike-16bit", tmp_path / "alike")
    files = sorted(path.relative_to(model) for path in model.rglob("*"))
    (model / "artifacts/tempDir").mkdir()
    (model / "artifacts/tempDir/scratch").touch()
    board.pose_as(sdk="09_02_00")
    with pytest.raises(edgekit.CheckFailed, match=r"for SDK 8\.6, and tda4vm runs SDK 9\.2"):
        edgekit.deploy(model)
    board.pose_as(sdk="08_06_00")
    result, there = edgekit.deploy(model), board.bundles / "alike"
    assert (result.plain, result.warnings) == (True, ())
    assert sorted(path.relative_to(there) for path in there.rglob("[!.]*")) == files
    assert sha256(there / "model.onnx") == sha256(model / "model.onnx")


@needs_real
@pytest.mark.parametrize(
    ("name", "cause"), [("deeplab-8bit-tflite", "no .onnx or .tflite"), ("midas-am62a-no-netbin", "AM62A")]
)
def test_a_plain_model_that_cannot_run_is_refused(name, cause):
    with pytest.raises(edgekit.CheckFailed, match=cause):
        edgekit.deploy(REAL / name)


def test_a_folder_of_something_else_is_bad_input(tmp_path):
    with pytest.raises(edgekit.InputError, match="is not a bundle"):
        edgekit.deploy(tmp_path)


@pytest.mark.parametrize("board", ["openssh"], indirect=True)
def test_a_folder_that_the_login_cannot_write_is_tried_through_sudo(board, make_bundle, config):
    board.install_sudo()
    board.bundles.mkdir(mode=0o555)
    config.write_text(board.table() + "sudo = true\n")
    with pytest.raises(edgekit.EnvironmentFault, match="Permission denied"):  # the mock grants nothing
        edgekit.deploy(make_bundle().path, cpu=True)
    assert "mkdir" in (board.folder / "sudo calls").read_text()
