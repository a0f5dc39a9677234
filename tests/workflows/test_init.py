import re
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner
from onnx import helper

import edgekit
from edgekit.cli import cli
from edgekit.recipe import CompileSettings, Preprocess, load_recipe


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, inputs):
    values = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()
    ]
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("Sum", list(inputs), ["y"])], "g", values, [output])
    onnx.save(helper.make_model(graph), path)
    return path


def test_the_file_loads_and_holds_the_defaults():
    result = CliRunner().invoke(cli, ["init", save("my {modèle}.onnx", {"image": ["N", 3, 8, 8]})])
    assert result.exit_code == 0
    assert "`mean` and `std`" in result.stdout
    recipe = load_recipe(None)
    assert recipe.model == Path("my {modèle}.onnx")
    assert (recipe.preprocess, recipe.compile) == (Preprocess(), CompileSettings())


def test_every_commented_setting_works_once_uncommented():
    name = 'in "0"\\\n.x\x7f'
    path = edgekit.init(save("m.onnx", {name: ["N", 3, "H", "W"], "gain": [1]})).config
    text = path.read_text()
    assert "[preprocess]" not in text
    path.write_text(re.sub(r'(?m)^# (?=\w+ = |")', "", text).replace("SIZE", "8"))
    recipe = load_recipe(path)
    assert recipe.compile.shape == {name: (1, 3, 8, 8)}
    assert (recipe.eval.max_mad, recipe.boards["tda4vm"].port) == (0.1, 22)


def test_the_model_is_found_from_a_file_in_another_folder():
    Path("settings").mkdir()
    edgekit.init(save("m.onnx", {"x": [1]}), config="settings/a.toml")
    assert load_recipe("settings/a.toml").model == Path("settings/../m.onnx")


def test_an_existing_file_is_kept():
    Path("edgekit.toml").write_text("mine")
    with pytest.raises(edgekit.InputError, match="exists already"):
        edgekit.init(save("m.onnx", {"x": [1]}))
    assert Path("edgekit.toml").read_text() == "mine"


def test_a_missing_model_leaves_no_file():
    assert CliRunner().invoke(cli, ["init", "absent.onnx"]).exit_code == 2
    assert not Path("edgekit.toml").exists()
