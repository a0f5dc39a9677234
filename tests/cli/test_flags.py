"""Each declared option reaches its command, from a flag and from Python alike."""

from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import pytest
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from edgekit.commands import COMMANDS, Compile

FLAGS = [
    (verb, name)
    for verb, command in COMMANDS.items()
    for name, option in command.options().items()
    if name not in command.ARGUMENTS and option.kind is not Any
]


def sample(kind, name):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return arguments[-1]
    if origin is tuple:
        return (sample(arguments[0], name),) * 2
    if origin is dict:
        return {"a key": sample(arguments[1], name)}
    return {bool: True, int: 9, float: 0.5, Path: Path(f"-{name} é")}.get(kind, f"-{name} é")


def parsed(verb, words):
    command = COMMANDS[verb]
    needed = ["x" if name in command.ARGUMENTS else "-ox" for name in command.REQUIRED]
    keywords = cli.commands[verb].make_context(verb, [*needed, *words]).params
    return command.of(**{key: value for key, value in keywords.items() if key not in ("as_json", "verbose")})


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_flag_gives_back_the_value_that_it_was_written_from():
    for verb, name in FLAGS:
        option = COMMANDS[verb].options()[name]
        given = parsed(verb, option.words(value := sample(option.kind, name)))
        table = given.overridden().get(name)
        assert getattr(getattr(given.recipe, table[0]) if table else given, name) == value, (verb, name)


def test_flags_replace_the_files_values_but_add_to_its_tidl_options():
    Path("edgekit.toml").write_text("[compile]\nargmax = true\ncut = ['a']\nbits = 16\ntidl_options.a = 1")
    settings = parsed("compile", ["--no-argmax", "--cut=b,c", "--tidl-option=b=2=3"]).recipe.compile
    assert (settings.argmax, settings.cut, settings.bits) == (False, ("b,c",), 16)
    assert settings.tidl_options == {"a": 1, "b": "2=3"}


@pytest.mark.parametrize("words", ["--mean=a", "--shape=x", "--pad-color=1.5", "--shape=x=1 --shape=x=2"])
def test_a_malformed_value_names_its_flag(words):
    result = CliRunner().invoke(cli, ["compile", *words.split()])
    assert result.exit_code == 2
    assert f"Invalid value for '{words.partition('=')[0]}'" in result.stderr


def test_python_refuses_an_unknown_keyword_and_checks_the_others():
    with pytest.raises(TypeError, match="'max_16bits'"):
        edgekit.compile(max_16bits=0.1)
    with pytest.raises(edgekit.InputError, match="a share from 0 to 1"):
        edgekit.compile(max_16bit=2)
    assert Compile.of(std=255).recipe.preprocess.std == (255.0,)


@pytest.mark.parametrize(
    "line", ["verify x", "accept x", "pack x -o x.zip", "eval x", "deploy x", "inspect x"]
)
def test_a_missing_settings_file_is_an_error_even_if_the_flags_would_do(line):
    result = CliRunner().invoke(cli, [*line.split(), "--config", "absent.toml"])
    assert (result.exit_code, "Cannot read absent.toml" in result.stderr) == (2, True)


def test_an_empty_name_is_passed_on_to_be_refused():
    assert parsed("compile", ["--cut="]).recipe.compile.cut == ("",)
