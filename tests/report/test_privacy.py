import pytest

from edgekit.report.html import without_folders


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    for name in ("project/frames", "Ann Lee/data"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")


def test_a_path_in_the_project_becomes_relative(tmp_path):
    assert without_folders(f"--calib {tmp_path}/project/frames/a.png -o b") == "--calib frames/a.png -o b"


def test_another_path_keeps_only_its_name(tmp_path):
    text = f"'{tmp_path}/Ann Lee/data/a.png' and {tmp_path}/Ann Lee/data differ."
    assert without_folders(text) == "'…/a.png' and …/data differ."


@pytest.mark.parametrize("text", ["/model.22/cv2/Conv", "ssh://host/tmp/x", "cats/tmp/a.png", "1 / 2"])
def test_other_slashes_stay(text):
    assert without_folders(text) == text


def test_a_tensor_keeps_a_name_that_is_also_a_folder(tmp_path):
    tensor = f"{tmp_path}/Conv"
    assert without_folders(f"in {tensor!r}", [tensor]) == f"in {tensor!r}"
