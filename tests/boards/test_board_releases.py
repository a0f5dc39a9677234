"""Boards whose onnxruntime or firmware is newer than the SDK that they tell of."""

import pytest

import edgekit
from edgekit.boards.sdk import sdk_of_board
from edgekit.recipe import load_recipe
from tests.support.tidl_files import write_artifacts, write_bundle, write_model

UNKNOWN_FORMAT = 0x20310101


@pytest.fixture
def pose(board, tmp_path, monkeypatch):
    """Gives the board an SDK and a runtime of TI's, and the project its edgekit.toml."""
    monkeypatch.chdir(tmp_path)
    python = board.folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={board.folder} exec {board.python} -B "$@"\n')
    python.chmod(0o755)

    def pose_as(tag, onnxruntime, top="", **table):
        board.pose_as(sdk=tag)
        (board.folder / "onnxruntime.py").write_text(
            f"__version__ = {onnxruntime!r}\nget_available_providers = lambda: ['TIDLExecutionProvider']\n"
        )
        (tmp_path / "edgekit.toml").write_text(
            f"bundle = 'out'\n{top}\n{board.table(python=python, **table)}"
        )

    return pose_as


def chosen(flag=None):
    return sdk_of_board("tda4vm", load_recipe(None), flag, accept_host_key=False)


@pytest.mark.parametrize(
    ("tag", "onnxruntime", "table", "sdk"),
    [
        ("11_02_00", "1.15.0", {}, "11.2"),
        ("11_02_01", "1.23.0", {}, "11.2.1"),
        ("11_02_00", "1.23.0", {}, "11.2.1"),
        ("11_02_00", "1.23.0", {"sdk": "11_02_17_00"}, "11_02_17_00"),
        ("11_02_00", "1.15.0", {"sdk": "11.2.1"}, "11.2"),
        ("11_01_00", "1.23.0", {}, "11_02_17_00"),
        ("11_00_00", "1.15.0", {"sdk": "11_01_07_00"}, "11_01_07_00"),
        ("10_01_00", "1.15.0", {"sdk": "11_00_07_00"}, "11_00_07_00"),
        ("10_00_00", "1.15.0", {}, "10_01_03_00"),
        ("10_00_00", "1.14.0+10000005", {}, "10.0"),
        ("09_02_00", "1.14.0+10000005", {"sdk": "10_00_07_00"}, "10_00_07_00"),
    ],
)
def test_compile_takes_the_tools_that_suit_the_board(pose, tag, onnxruntime, table, sdk):
    pose(tag, onnxruntime, **table)
    assert chosen() == sdk


def test_a_flag_must_suit_both_the_sdk_and_the_runtime(pose):
    pose("11_00_00", "1.15.0")
    assert chosen("11_01_07_00") == "11_01_07_00"
    with pytest.raises(edgekit.InputError, match=r"11_01_06_00, but tda4vm has SDK 11\.0"):
        chosen("11_01_06_00")
    pose("11_02_00", "1.23.0")
    with pytest.raises(edgekit.InputError, match=r"11\.2, but .* with onnxruntime 1\.23"):
        chosen("11.2")
    pose("11_02_00", "1.30.0")
    with pytest.raises(edgekit.InputError, match="knows no tools for that pair"):
        chosen()


def test_another_onnxruntime_is_refused_by_deploy_and_by_eval(board, pose, tmp_path):
    write_bundle(tmp_path / "out", compiled=True)
    refusal = r"(?s)for onnxruntime 1\.15.* has 1\.23.*--sdk 11\.2\.1"
    pose("11_02_00", "1.23.0")
    with pytest.raises(edgekit.CheckFailed, match=refusal):
        edgekit.deploy()
    assert not board.bundles.exists()
    pose("11_02_00", "1.15.0")
    assert edgekit.deploy().warnings == ()
    pose("11_02_00", "1.23.0")
    with pytest.raises(edgekit.CheckFailed, match=refusal):
        edgekit.eval()


@pytest.mark.parametrize(
    ("fields", "tag", "table", "warning"),
    [
        ({"sdk": "11.2.1"}, "11_02_01", {}, None),
        ({"sdk": "11.2.1"}, "11_02_00", {}, None),
        ({"sdk_tag": "11_02_16_00"}, "11_02_01", {}, None),
        ({"sdk_tag": "11_02_17_00"}, "11_01_00", {}, "firmware patch 11_02_17_00"),
        ({"sdk_tag": "11_02_17_00"}, "11_01_00", {"sdk": "11_02_17_00"}, None),
    ],
)
def test_newer_tools_deploy_to_the_boards_that_they_serve(pose, tmp_path, fields, tag, table, warning):
    write_bundle(tmp_path / "out", compiled=True, net_version=UNKNOWN_FORMAT, **fields)
    pose(tag, "1.23.0", **table)
    assert [warning in text for text in edgekit.deploy().warnings] == ([True] if warning else [])
    pose("11_00_00", "1.23.0", **table)
    with pytest.raises(edgekit.CheckFailed, match=r"runs SDK 11\.0"):
        edgekit.deploy()


def test_a_plain_folder_names_no_onnxruntime_to_compare(pose, tmp_path):
    write_model(write_artifacts(tmp_path / "zoo/artifacts").parent / "model/m.onnx", 0)
    pose("11_02_00", "1.23.0")
    assert edgekit.deploy("zoo").plain


def test_doctor_compares_the_boards_onnxruntime_with_the_settings_and_the_bundle(pose, tmp_path):
    def problems():
        checks = edgekit.doctor(board="tda4vm").checks
        found = [check for check in checks if check.area == "board" and not check.ok]
        return [f"{check.message} {check.remedy}" for check in found if "/dev/mem" not in check.message]

    pose("11_02_00", "1.23.0")
    (problem,) = problems()
    assert "is 1.23, and `compile` would build for 1.15" in problem
    assert "--sdk 11.2.1" in problem
    pose("11_02_00", "1.23.0", "[compile]\nsdk = '11.2.1'")
    assert problems() == []
    write_bundle(tmp_path / "out", compiled=True)
    (problem,) = problems()
    assert "the bundle is for 1.15" in problem
