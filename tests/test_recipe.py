from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from edgekit.errors import InputError
from edgekit.options import override, parse
from edgekit.recipe import CompileSettings, Preprocess, Recipe, load_recipe, required

TEXT = """\
model = "modèle.onnx"
calib = 'frames\\day'
[preprocess]
mean = [1, 2.5, 3]
std = 255
[compile]
sdk = 10.1
shape."input.1" = [1, 3, 8, 8]
[boards.lab]
port = 2222
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, encoding="utf-8", newline="\n"):
        (tmp_path / "edgekit.toml").write_text(text, encoding=encoding, newline=newline)
        return load_recipe(tmp_path / "edgekit.toml")

    return write_and_load


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_file_from_any_system_loads_with_paths_relative_to_it(load, tmp_path, encoding, newline):
    recipe = load(TEXT, encoding, newline)
    assert (recipe.model, recipe.calib) == (tmp_path / "modèle.onnx", tmp_path / "frames/day")
    assert recipe.preprocess == Preprocess(mean=(1.0, 2.5, 3.0), std=(255.0,))
    assert recipe.compile == CompileSettings(sdk="10.1", shape={"input.1": (1, 3, 8, 8)})
    assert recipe.boards["lab"].port == 2222


def test_only_a_file_that_was_named_must_exist(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_recipe(None) == Recipe()
    with pytest.raises(InputError, match="Cannot read"):
        load_recipe("edgekit.toml")
    load(TEXT)
    assert load_recipe(None).model == Path("modèle.onnx")


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        ("modle = 'a'", "`modle`", "Did you mean `model`?"),
        ("[preproces]", "`preproces`", "Did you mean `preprocess`?"),
        ("[boards.lab]\nhots = 'a'", "`boards.lab.hots`", "Did you mean `host`?"),
        ("[eval]\nmax-mad = 1", "`eval.max-mad`", "Did you mean `max_mad`?"),
        ("[eval]\nzzz = 1", "`eval.zzz`", "The keys here are: data"),
        ("mean = 1", "`mean`", "under [preprocess]"),
        ("[preprocess]\nsdk = '11.2'", "`preprocess.sdk`", "under [compile]"),
        ("[compile]\nmodel = 'a'", "`compile.model`", "above the first table"),
        ("host = 'a'", "`host`", "under [boards.NAME]"),
        ("[boards]\nhost = 'a'", "`boards.host`", "[boards.NAME]"),
        ("[compile]\nmethod = 'fast'", "`compile.method`", "one of static, tidl"),
        ("[preprocess]\nstd = [nan]", "`preprocess.std`", "a finite number"),
        ("[preprocess]\nstd = true", "`preprocess.std`", "a finite number"),
        ("[preprocess]\nbgr = 'no'", "`preprocess.bgr`", "true or false"),
        ("[boards.lab]\nport = true", "`boards.lab.port`", "a whole number"),
        ("[boards.lab]\nport = 70000", "`boards.lab.port`", "from 1 to 65535"),
        ("[compile]\ntimeout = 0", "`compile.timeout`", "greater than 0"),
        ("[eval]\nmax_mad = -1", "`eval.max_mad`", "0 or more"),
        ("compile = 1", "`compile`", "a table"),
        ("model = 1", "`model`", "a path"),
        ("model = ''", "`model`", "a path"),
        ('model = "C:\\new.onnx"', "`model`", "single quotes"),
        ('model = "C:\\Users"', "not valid TOML", "single quotes"),
        ("format = 99\nnovel = 1", "newer edgekit", "Upgrade"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(load, text, cause, remedy):
    with pytest.raises(InputError) as caught:
        load(text)
    assert cause in caught.value.cause
    assert remedy in caught.value.remedy


def test_a_tilde_that_names_no_user_is_part_of_the_name(load, tmp_path):
    assert load("model = '~draft 1.onnx'").model == tmp_path / "~draft 1.onnx"


def test_flags_override_only_what_they_give_and_are_checked():
    settings = Preprocess(std=(2.0,), bgr=True)
    changed = override(settings, mean=np.array([1, 2, 3], np.float32), std=None, bgr=False)
    assert changed == Preprocess(mean=(1.0, 2.0, 3.0), std=(2.0,), bgr=False)
    with pytest.raises(InputError, match="`resize`"):
        override(settings, resize="fit")
    with pytest.raises(InputError, match="greater than 0"):
        override(CompileSettings(), timeout=-1)


def test_a_missing_value_names_its_flag_and_its_key():
    assert required(0, "frames", "--calib", "calib") == 0
    with pytest.raises(InputError, match="Pass --calib, or set `calib`"):
        required(None, "frames", "--calib", "calib")


def test_a_value_of_any_type_at_any_key_is_kept_or_refused():
    values = [
        0,
        -1,
        1.5,
        True,
        "",
        "x",
        [],
        [1],
        [[1]],
        ["x"],
        {},
        {"x": 1},
        {"x": {}},
        float("inf"),
        10**400,
    ]
    defaults = asdict(Recipe())
    tables = [{key: value} for key in defaults for value in values]
    for table in ("preprocess", "compile", "eval"):
        tables += [{table: {key: value}} for key in defaults[table] for value in values]
    kept = 0
    for table in tables:
        try:
            recipe = parse(Recipe, table, "test")
        except InputError as error:
            assert next(iter(table)) in error.cause
        else:
            assert parse(Recipe, asdict(recipe), "test") == recipe
            kept += 1
    assert 0 < kept < len(tables) / 2
