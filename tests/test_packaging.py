import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def python(code, path, folder):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    ).stdout


def test_the_wheel_carries_the_runner_the_demo_and_the_templates(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
        assert not [name for name in archive.namelist() if "__pycache__" in name or name.startswith("tests")]
    assets = Path(
        python("from edgekit.resources import asset; print(asset('board'))", site, tmp_path).strip()
    ).parent
    assert assets.is_relative_to(site)
    assert (assets / "docker/Dockerfile").is_file()
    for path in (ROOT / "board/runner.py", ROOT / "calib/demo/roadnet.onnx", *ROOT.glob("calib/demo/**/*.*")):
        assert (assets / path.relative_to(ROOT)).read_bytes() == path.read_bytes()
    templates = "edgekit/report/html/templates/**/*.*"
    packed, written = ({path.relative_to(top) for path in top.glob(templates)} for top in (site, ROOT))
    assert packed == written != set()


def test_help_imports_no_heavy_library(tmp_path):
    code = """
import sys
from edgekit.cli import cli
for verb in ([], *([name] for name in cli.commands)):
    cli.main([*verb, "--help"], "edgekit", standalone_mode=False)
print(*sys.modules)
"""
    output = python(code, ROOT, tmp_path)
    modules = set(output.splitlines()[-1].split())
    assert "Usage: edgekit compile" in output
    assert "click" in modules
    assert not modules & {"numpy", "onnx", "onnx_ir", "onnxruntime", "paramiko", "PIL", "rich"}
