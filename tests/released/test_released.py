"""What a release offered still works. Never change a stored line or file to pass these."""

import json
import shutil
from pathlib import Path

import pytest

import edgekit
from tests.released import interface

PROJECTS = sorted(Path(__file__).parent.glob("format-*.zip"))


def test_no_released_name_argument_flag_or_key_is_gone():
    assert "edgekit compile --calib" in interface.released()
    assert interface.released() - interface.current() == set()


@pytest.mark.parametrize("archive", PROJECTS, ids=lambda path: path.stem)
def test_a_stored_project_gives_its_results_and_compiles_again(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    then, now = json.loads(Path("eval.json").read_text()), edgekit.eval(layers=True)
    assert now.ok
    assert now.mad == pytest.approx(then["mad"], rel=1e-3)
    assert [layer.tensor for layer in now.layers] == [layer["tensor"] for layer in then["layers"]]
    edgekit.compile()
    assert edgekit.eval().ok
