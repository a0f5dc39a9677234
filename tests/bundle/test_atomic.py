import subprocess
import sys

import pytest

from edgekit import InputError
from edgekit.bundle import atomic
from edgekit.bundle.atomic import hash_files, staged, staged_file
from tests.support.tidl_files import write_bundle

KILLED_RUN = """
import os, sys
from pathlib import Path
from edgekit.bundle import atomic as staging
rename = Path.rename
if sys.argv[2] == "between renames":
    staging._exchange = lambda *folders: False
    Path.rename = lambda *paths: (rename(*paths), os._exit(9))
if sys.argv[2] == "after the swap":
    staging._discard = lambda *folders: os._exit(9)
with staging.staged(Path(sys.argv[1])) as folder:
    staging.shutil.copytree(sys.argv[3], folder, dirs_exist_ok=True)
    if sys.argv[2] == "while building":
        os._exit(9)
"""


@pytest.fixture
def bundle(tmp_path):
    return write_bundle(tmp_path / "out" / "my [bundle]")


def fail_a_run(destination):
    with pytest.raises(RuntimeError), staged(destination) as folder:
        (folder / "half").touch()
        raise RuntimeError


@pytest.mark.parametrize("one_step", [True, False])
def test_a_bundle_is_replaced_whole(bundle, one_step, monkeypatch):
    if not one_step:
        monkeypatch.setattr(atomic, "_exchange", lambda *folders: False)
    (bundle / "deployed.json").touch()
    (bundle / ".DS_Store").touch()
    with staged(bundle) as folder:
        new = hash_files(write_bundle(folder, error=1))
    assert hash_files(bundle) == new
    assert not (bundle / "deployed.json").exists()
    assert list(bundle.parent.iterdir()) == [bundle]


@pytest.mark.parametrize("moment", ["while building", "between renames", "after the swap"])
def test_a_killed_run_and_then_a_failed_one_leave_a_whole_bundle(bundle, moment, tmp_path):
    new = write_bundle(tmp_path / "new", error=1)
    expected = hash_files(new if moment == "after the swap" else bundle)
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, bundle, moment, new]).returncode == 9
    fail_a_run(bundle)
    assert hash_files(bundle) == expected
    assert list(bundle.parent.iterdir()) == [bundle]


def test_a_running_build_is_left_alone(tmp_path):
    with staged(tmp_path / "b") as folder:
        expected = hash_files(write_bundle(folder))
        fail_a_run(tmp_path / "b")
    assert hash_files(tmp_path / "b") == expected


def test_an_empty_folder_is_taken_unless_it_is_the_current_one(tmp_path, monkeypatch):
    (tmp_path / "b").mkdir()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="current folder"):
        patch.chdir(tmp_path / "b")
        staged(tmp_path / "b").__enter__()
    with staged(tmp_path / "b") as folder:
        write_bundle(folder)
    assert (tmp_path / "b/manifest.json").exists()


def test_what_is_not_ours_is_refused_up_front(bundle):
    for destination in (bundle / "model", bundle / "sim.onnx"):
        with pytest.raises(InputError, match="did not make"):
            staged(destination).__enter__()
    with pytest.raises(InputError, match="would delete"):
        staged(bundle, keep=[bundle / "float.onnx"]).__enter__()


def test_a_file_added_during_the_build_is_kept(bundle):
    with pytest.raises(InputError, match="model/notes"), staged(bundle):
        (bundle / "model/notes").write_text("mine")
    assert (bundle / "model/notes").read_text() == "mine"


def test_a_file_of_the_longest_name_is_written(tmp_path):
    with staged_file(path := tmp_path / ("é" * 127)) as draft:
        draft.write_text("new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")
