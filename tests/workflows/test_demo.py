import json
import sys

import pytest
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from tests.support import ti_double


@pytest.fixture(autouse=True)
def empty_folder_without_tools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TIDL_TOOLS_PATH", raising=False)


def run(*arguments):
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_demo_runs_and_leaves_a_folder_where_bare_commands_work(monkeypatch):
    result = json.loads(run("demo", "--json"))
    assert (result["ok"], result["compile"]["compiled"], result["verify"]) == (True, False, None)
    assert (result["eval"]["on"], result["eval"]["frames"]) == ("sim", 32)
    assert 20 < result["eval"]["outputs"][0]["sqnr_db"] < 60
    task = result["eval"]["task"]
    assert (task["labelled"], task["gates"][0]["passed"], task["quantized"] > 0.8) == (True, True, True)
    assert [kind["name"] for kind in task["per_class"]] == ["background", "road", "vehicle"]
    monkeypatch.chdir("edgekit-demo")
    run("compile")
    assert json.loads(run("eval", "--json"))["mad"] == pytest.approx(result["eval"]["mad"])


def test_a_second_run_keeps_edits_and_restores_what_is_missing(tmp_path):
    edgekit.demo("my démo")
    settings, frame = tmp_path / "my démo/edgekit.toml", tmp_path / "my démo/test/00.jpg"
    settings.write_text(edited := settings.read_text() + "port = 2222\n")
    frame.unlink()
    assert "simulat" in run("demo", "my démo").lower()
    assert settings.read_text() == edited
    assert frame.exists()

    settings.write_text(edited.replace("roadnet.onnx", "mine.onnx"))
    with pytest.raises(edgekit.InputError, match="not the demo's"):
        edgekit.demo("my démo")


@pytest.mark.parametrize("name", ["edgekit.toml", "roadnet.onnx", "calib/mine.jpg", "bundle/notes.txt"])
def test_a_folder_with_the_users_files_in_the_way_is_left_alone(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(edgekit.InputError, match="not the demo's"):
        edgekit.demo(".")
    assert [path.read_bytes() for path in tmp_path.rglob("*.*")] == [b"mine"]


def test_a_file_cannot_be_the_folder(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(edgekit.InputError, match="Cannot write the demo"):
        edgekit.demo("taken")


def test_with_tis_tools_the_demo_compiles_verifies_and_runs_on_the_emulator(tmp_path):
    double = ti_double.install(tmp_path / "ti", sys.executable)
    tools = ["--toolchain", str(double.tools), "--toolchain-python", str(double.python)]
    result = json.loads(run("demo", *tools, "--json"))
    assert (result["compile"]["compiled"], result["verify"]["ok"]) == (True, True)
    assert result["eval"]["on"] == "emulator"
