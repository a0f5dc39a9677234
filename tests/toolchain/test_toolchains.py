"""TI's tools on this machine, in Docker and over SSH, played by the double; their options; `doctor`."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import edgekit
from edgekit.boards import sdk as board_facts
from edgekit.bundle import Bundle
from edgekit.cli import cli
from tests.support import ti_double
from tests.support.recording_docker import Docker
from tests.support.small_models import build, random_frames

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TI's tools run on Linux")
PLACES = ("local", "docker", "ssh")
ODD = "my 模型 $(x) 'é'"
NET = "(float[1,3,8,8] x) => (float[1,4,8,8] y) { c = Conv(x, w, b) y = Relu(c) }"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / ODD).mkdir()
    monkeypatch.chdir(tmp_path / ODD)
    model = build(NET, opset=21, ir_version=10, w=(4, 3, 1, 1), b=(4,))
    onnx.save(model, "net.onnx")
    np.save("frames.npy", random_frames(model, 4)["x"])
    Path("edgekit.toml").write_text("model = 'net.onnx'\ncalib = 'frames.npy'\nbundle = 'out'\n")


@pytest.fixture
def tools(request, tmp_path, monkeypatch, board_python):
    """Installs the double at a place. Gives it, the flags that name it, and any `docker` program."""

    def install(place="local", failing=None, **kind):
        parent = request.getfixturevalue("board").folder if place == "ssh" else tmp_path
        double = ti_double.install(parent / f"TI {ODD}", str(board_python), **kind)
        if place == "docker":
            return double, {"toolchain": "docker"}, Docker(tmp_path / "engine", monkeypatch, double, failing)
        spec = f"{'ssh://tda4vm' if place == 'ssh' else ''}{double.tools}"
        return double, {"toolchain": spec, "toolchain_python": str(double.python)}, None

    return install


def configure(text):
    with Path("edgekit.toml").open("a") as file:
        file.write(text)


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition):
    return any(condition() or time.sleep(0.05) for _ in range(400))


def shadow(program, script, folder, monkeypatch):
    (folder / program).write_text(f"#!/bin/sh\n{script}\n")
    (folder / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.defpath}")


def problems(result, area):
    return [check for check in result.checks if check.area == area and not check.ok]


@pytest.mark.parametrize("place", PLACES)
def test_compile_and_emulate_with_odd_paths(tools, place):
    double, flags, docker = tools(place)
    assert edgekit.compile(**flags).compiled
    assert edgekit.verify().ok
    assert edgekit.eval(on="emulator", **flags).mad == edgekit.eval(on="sim").mad
    for session in double.sessions():
        for key in ("tidl_tools_path", "artifacts_folder"):
            assert re.fullmatch(r"/[\w/.-]+", session["options"][key], re.ASCII)
            assert not os.path.lexists(session["options"][key])
    if docker:
        (built,) = docker.calls("build")
        assert built[1:5] == ["--platform", "linux/amd64", "--tag", "edgekit-tidl:11_02_04_00"]
        for call in docker.calls("run"):
            assert "--platform linux/amd64 --shm-size 4g" in " ".join(call)
        assert not docker.containers()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("fault", "cause"), [("crash", "SIGSEGV"), ("hang", "within 77 s")])
def test_a_crash_or_hang_leaves_the_last_bundle_and_nothing_else(tools, monkeypatch, place, fault, cause):
    class Timer(threading.Timer):
        def run(self):  # the compiler's time is up once its child has started, however slow this machine is
            while self.interval == 77 and not self.finished.wait(0.05):
                if '"child"' in double.record.read_text():
                    self.interval = 0
            super().run()

    edgekit.compile(toolchain="none")
    good, (double, flags, docker) = contents(), tools(place, fault=fault)
    monkeypatch.setattr(threading, "Timer", Timer)
    with pytest.raises(edgekit.EnvironmentFault, match=cause) as raised:
        edgekit.compile(**flags, timeout=77)
    Path(raised.value.remedy.partition("log is ")[2]).unlink()
    assert contents() == good
    (session,) = double.sessions()
    pids = [session["pid"], session["child"]] if fault == "hang" else [session["pid"]]
    assert eventually(lambda: not any(map(is_running, pids)))
    assert eventually(lambda: not Path(session["options"]["artifacts_folder"]).parent.exists())
    assert not (docker and docker.containers())


@pytest.mark.parametrize(
    ("sdk", "tools_of", "opset", "ir_version", "stem"),
    [("8.2", "8.2", 13, 7, "y"), ("9.2", "9.2", 18, 8, "y"), ("11_00_08_00", "11.1", 19, 8, "subgraph_0")],
)
def test_each_sdk_gets_its_own_model_options_and_names(
    tools, monkeypatch, sdk, tools_of, opset, ir_version, stem
):
    double, flags, _ = tools(sdk=tools_of)
    monkeypatch.setenv("TIDL_TOOLS_PATH", flags.pop("toolchain"))
    key = "advanced_options:max_num_subgraph_nodes"
    result = edgekit.compile(sdk=sdk, tidl_options={key: 500, "debug_level": True}, **flags)
    model, sent = onnx.load("out/model/model.onnx"), double.sessions()[0]["options"]
    assert model.opset_import[0].version <= opset
    assert model.ir_version == ir_version
    assert Path(f"out/artifacts/{stem}_tidl_net.bin").exists()
    assert (sent["debug_level"], "tidl_tools_path" in sent) == ("1", True)
    is_patch = "_" in sdk
    assert (key in sent, any("not sent" in text for text in result.warnings)) == (is_patch, not is_patch)
    assert Bundle.open(Path("out")).manifest.sdk_tag == (sdk if is_patch else None)
    assert edgekit.verify().sdk == result.sdk


@pytest.mark.parametrize("tag", ["11_00_06_00", "11_02_12_00"])
def test_tools_of_another_patch_fail(tools, tag):
    _, flags, _ = tools(sdk="11.1" if tag < "11_02" else "11.2")
    with pytest.raises(edgekit.CheckFailed, match=f"release-mismatch.*{tag}"):
        edgekit.compile(sdk=tag, **flags)


def test_options_from_the_file_and_the_flags_add_up():
    configure('[compile.tidl_options]\ndebug_level = 2\n"advanced_options:weight_clipping" = true\n')
    arguments = ["compile", "--json", "--tidl-option", "debug_level=1", "--tidl-option", "debug_levl=a=b"]
    warnings = "\n".join(json.loads(CliRunner().invoke(cli, arguments).stdout)["warnings"])
    assert re.search("debug_levl is unknown.*Did you mean debug_level", warnings)
    assert "does not follow TIDL option advanced_options:weight_clipping=1;" in warnings
    manifest = Bundle.open(Path("out")).manifest
    assert (manifest.options["debug_level"], manifest.options["debug_levl"]) == ("1", "a=b")
    assert "weight_clipping" in manifest.approximate["*"]


@pytest.mark.parametrize(
    "flag",
    [
        *("--tidl-option=tensor_bits=32", "--tidl-option=advanced_options:calibration_frames=9"),
        *("--tidl-option=debug_level", "--sdk=12_00_00_00", "--board="),
        *("--toolchain=ftp://x", "--toolchain=ssh://", "--toolchain=docker://--rm", "--toolchain="),
    ],
)
def test_bad_flags_are_bad_input(flag, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert CliRunner().invoke(cli, ["compile", flag], catch_exceptions=False).exit_code == 2
    assert not Path("out").exists()


def test_every_problem_is_listed_at_once_and_before_calibration(tmp_path, monkeypatch):
    shadow("grep", "exit 1", tmp_path, monkeypatch)  # a /proc/cpuinfo without AVX
    Path("frames.npy").write_text("never read")
    with pytest.raises(edgekit.EnvironmentFault, match="4 problems") as raised:
        edgekit.compile(toolchain=tmp_path)
    listed = problems(edgekit.doctor(toolchain=tmp_path), "toolchain")
    causes = ("no AVX", "lacks tidl_model_import_onnx.so", "needs 3.10", "only .*CPUExecutionProvider")
    for check, cause in zip(listed, causes, strict=True):
        assert re.search(cause, check.message)
        assert check.message in raised.value.cause
        assert check.remedy in raised.value.remedy


def test_doctor_passes_good_tools_and_names_each_defect(tools, tmp_path, monkeypatch):
    double, flags, _ = tools()
    (double.tools / "version.txt").write_text("BRANCH=REL.TIDL.11.02.04.00\n")
    assert problems(edgekit.doctor(**flags), "toolchain") == []

    (double.tools / "device_config.cfg").write_text("DEVICE_NAME = 2\n")
    (double.tools / "ti_cnnperfsim.out").chmod(0o644)
    shadow("ldd", r"printf '\tlibgtk-3.so.0 => not found\n'", tmp_path, monkeypatch)
    shadow("uname", "echo Linux aarch64", tmp_path, monkeypatch)
    listed = problems(edgekit.doctor(sdk="9.2", **flags), "toolchain")
    causes = ("aarch64", "cannot be executed", "need libgtk-3.so.0,", "device 2", "11_02_04_00", "has 1.14")
    assert [cause in check.message for check, cause in zip(listed, causes, strict=True)] == [True] * 6


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_doctor_finds_the_link_that_tis_libraries_need(tools):
    double, flags, _ = tools()
    link = double.tools / "libvx_tidl_rt.so.1.0"
    link.unlink()
    for arguments in (
        ["libvx_tidl_rt.so", f"-Wl,-soname,{link.name}"],
        ["tidl_model_import_onnx.so", "-Wl,--no-as-needed", "-L.", "-lvx_tidl_rt"],
    ):
        subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", *arguments], cwd=double.tools, check=True)
    (problem,) = problems(edgekit.doctor(**flags), "toolchain")
    subprocess.run(problem.remedy.split("`")[1].split(), cwd=double.tools, check=True)
    assert problems(edgekit.doctor(**flags), "toolchain") == []


def test_doctor_goes_on_past_each_area():
    Path("net.onnx").unlink()
    arguments = [
        "doctor",
        "--json",
        "--board",
        "tda4vm",
        "--toolchain",
        "nowhere",
        "--toolchain-python",
        "none",
    ]
    done = CliRunner().invoke(cli, arguments)
    found = [check["message"] for check in json.loads(done.stdout)["checks"] if check["remedy"]]
    assert done.exit_code == 1
    for cause in ("net.onnx, which does not exist", "is not a folder", "Cannot run none", "Cannot reach"):
        assert any(cause in message for message in found), found


@pytest.mark.parametrize("verb", ["version", "build", "run"])
def test_dockers_own_failure_is_passed_on(tools, verb):
    _, flags, _ = tools("docker", failing=verb)
    with pytest.raises(edgekit.EnvironmentFault, match=f"{verb} went wrong"):
        edgekit.compile(**flags)


def test_only_a_missing_image_of_ours_is_built_and_by_doctor_only_on_request(tools, tmp_path, monkeypatch):
    _, flags, docker = tools("docker")
    assert "not built yet" in problems(edgekit.doctor(**flags), "toolchain")[0].message
    assert problems(edgekit.doctor(toolchain="docker://mine:1"), "toolchain") == []
    assert docker.calls("build") == []
    edgekit.doctor(sdk="11_00_08_00", build_image=True, **flags)
    assert " ".join(docker.calls("build")[0]).count("/11_00_08_00/") == 3
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no `docker` program" in problems(edgekit.doctor(**flags), "toolchain")[0].message


def test_the_dockerfile_passes_hadolint_and_takes_our_arguments():
    from edgekit.targets import DEFAULT_SDK, find_sdk
    from edgekit.toolchain.installation import build_arguments

    file = Path(__file__).parents[2] / "docker/Dockerfile"
    defaults = dict(re.findall(r'^ARG (\w+)="?(.*?)"?$', file.read_text(), re.MULTILINE))
    assert defaults == build_arguments(find_sdk(DEFAULT_SDK))
    linter = shutil.which("hadolint", path=Path(sys.executable).parent) or "hadolint"
    done = subprocess.run([linter, file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.fixture
def telling(board, monkeypatch):
    """Makes the board tell of a chip and an SDK."""

    def tell(chip, tag):
        (board.folder / "compatible").write_text(f"ti,sk\0ti,{chip}\0")
        (board.folder / "init.sh").write_text(f"export EDGEAI_SDK_VERSION={tag}\n")
        monkeypatch.setattr(board_facts, "_DEVICE_TREE", str(board.folder / "compatible"))
        monkeypatch.setattr(board_facts, "_INIT_SCRIPTS", (str(board.folder / "init.sh"),))

    return tell


def test_the_release_comes_from_the_board_and_else_from_its_table(board, telling):
    (board.folder / "init_script.sh").unlink()
    with pytest.raises(edgekit.InputError, match="does not tell its SDK"):
        edgekit.compile(board="tda4vm")
    configure(board.table(sdk="8.6"))
    assert edgekit.compile(board="tda4vm").sdk == "8.6"
    telling("j721e", "09_02_00")
    assert edgekit.compile(board="tda4vm").sdk == "9.2"
    with pytest.raises(edgekit.InputError, match=r"10.0, but tda4vm has SDK 9.2"):
        edgekit.compile(board="tda4vm", sdk="10.0")


def test_a_board_that_is_off_needs_its_table():
    with pytest.raises(edgekit.EnvironmentFault, match=r"(?s)Cannot reach.*set `sdk`"):
        edgekit.compile(board="tda4vm")
    configure("[boards.tda4vm]\nsdk = '10_01_04_00'\n")
    assert edgekit.compile(board="tda4vm").sdk == "10.1"
    assert Bundle.open(Path("out")).manifest.options["advanced_options:c7x_firmware_version"] == "10_01_04_00"


def test_doctor_checks_a_board(board, telling):
    double = ti_double.install(board.folder / "ti", str(board.python))
    configure(board.table(python=str(double.python)))
    configure(board.table(dir="/etc/passwd/models").replace("boards.tda4vm", "boards.other"))

    def messages(name):  # whether this machine lets the login open /dev/mem is not ours to choose
        found = problems(edgekit.doctor(board=name), "board")
        return [check.message for check in found if "/dev/mem" not in check.message]

    telling("j721e", "11_02_00")
    assert messages("tda4vm") == []
    telling("j784s4", "09_02_00")
    causes = ("j784s4", "SDK 9.2", "cannot be written", "without TIDLExecutionProvider")
    assert [cause in message for message, cause in zip(messages("other"), causes, strict=True)] == [True] * 4
