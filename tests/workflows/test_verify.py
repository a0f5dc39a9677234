import json
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from edgekit import CheckFailed, InputError, deploy, verify
from edgekit.cli import cli
from edgekit.tidl.artifacts import REMEDIES, Findings
from edgekit.tidl.artifacts.checks import check_artifacts
from edgekit.tidl.artifacts.readers import read_io, read_net_header
from tests.support.ti_double.artifacts import io_bin
from tests.support.ti_double.releases import RELEASES
from tests.support.tidl_files import (
    write_artifacts,
    write_bundle,
    write_io,
    write_model,
    write_net,
    write_tabled_net,
)

ROOT = Path(__file__).parents[2]
REAL = ROOT.parent / "shared/artifacts"
NET, IO = "s_tidl_net.bin", "s_tidl_io_1.bin"
real = pytest.mark.skipif(not REAL.is_dir(), reason="needs real artifacts")


def codes(folder, **options):
    result = verify(folder, **options)
    assert result.ok == (not result.faults)
    return [fault.code for fault in result.faults]


@real
@pytest.mark.parametrize(
    ("name", "faults", "facts", "note"),
    [
        ("alike-16bit", [], (16, 2, 44, 45), "(Split)"),
        ("alike-16bit/artifacts", [], (16, 2, 44, 45), "1 node(s) run on the Arm"),
        ("deeplab-8bit-tflite", [], (8, 1, 81, None), ".tflite, is absent"),
        ("east-8bit-sdk9-partial", ["net-missing"], (8, 2, 120, 121), "1 node(s)"),
        ("fcnn-8bit-sdk9-partial", ["net-missing"] * 2, (8, 3, 18, 22), "4 node(s)"),
        ("midas-am62a-no-netbin", ["wrong-device", "net-missing"], (None, 1, 196, 196), "is absent"),
    ],
)
def test_real_artifacts(name, faults, facts, note):
    result = verify(REAL / name)
    assert codes(REAL / name) == faults
    assert (result.bits, result.subgraphs, result.offloaded_nodes, result.total_nodes) == facts
    assert note in " ".join(result.notes)


@real
def test_a_real_io_file_agrees_with_its_param_yaml():
    io = read_io(REAL / "midas-am62a-no-netbin/artifacts/983_tidl_io_1.bin")
    assert [(t.shape, t.dtype) for t in io.inputs + io.outputs] == [
        ((1, 3, 256, 256), "uint8"),
        ((1, 1, 256, 256), "float32"),
    ]


@real
@pytest.mark.parametrize("name", ["alike-16bit", "deeplab-8bit-tflite"])
def test_real_nets_cut_in_half(name, tmp_path):
    for path in (REAL / name / "artifacts").iterdir():
        data = path.read_bytes()
        (tmp_path / path.name).write_bytes(data[: len(data) // 2] if path.name.endswith("net.bin") else data)
    assert codes(tmp_path) == ["truncated"] * len(list(tmp_path.glob("*net.bin")))


def only_in_temp_dir(folder):
    (folder / "tempDir").mkdir()
    for name in (NET, IO):
        shutil.move(folder / name, folder / "tempDir")


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda f: write_net(f / NET, device=0x100), []),
        (lambda f: write_net(f / NET, version=0x20260423), []),
        (lambda f: write_net(f / NET, device=2), ["wrong-device"]),
        (lambda f: write_net(f / NET, weight_bytes=4, plan=0), ["float-net", "no-memory-plan"]),
        (lambda f: write_net(f / NET, weight_bytes=2), ["wrong-bits"]),
        (lambda f: write_net(f / NET, size=900), ["truncated"]),
        (lambda f: write_net(f / "old_tidl_net.bin"), ["leftover-files"]),
        (lambda f: (f / NET).write_bytes(b""), ["file-damaged"]),
        (lambda f: (f / NET).write_bytes(bytes(4000)), ["file-damaged"]),
        (lambda f: (f / NET).unlink(), ["net-missing"]),
        (lambda f: (f / IO).unlink(), ["io-missing"]),
        (lambda f: (f / IO).write_bytes(bytes(378392)), ["file-damaged"]),
        (lambda f: write_io(f / IO, 37256), ["release-mismatch"]),
        (lambda f: write_io(f / IO, 100_000), ["truncated"]),
        (lambda f: (f / "allowedNode.txt").unlink(), ["file-missing"]),
        (lambda f: (f / "allowedNode.txt").write_text("0\n"), ["nothing-offloaded"]),
        (lambda f: (f / "allowedNode.txt").write_text("1\n5\n0\n"), ["file-damaged"]),
        (lambda f: (f / "allowedNode.txt").write_text("2 1 0 1 1"), ["file-damaged"]),
        (only_in_temp_dir, ["calibration-unfinished"]),
        (lambda f: [path.unlink() for path in f.iterdir()], ["no-artifacts"]),
        (lambda f: write_model(write_artifacts(f, output="z") / "m.onnx", 0), ["wrong-model"]),
        (lambda f: write_model(f / "m.onnx", np.zeros(5000), "MatMul"), ["truncated"]),
    ],
)
def test_each_damage_has_its_code(damage, expected, tmp_path):
    damage(write_artifacts(tmp_path))
    assert codes(tmp_path, bits=8) == expected


def write_described_io(path, size, shape):
    """By the double's writer, for a float input x and output y."""
    ends = {"shapes": dict.fromkeys("xy", shape), "types": dict.fromkeys("xy", 1)}
    path.write_bytes(io_bin({"inputs": ["x"], "outputs": ["y"], **ends}, size))


@pytest.mark.parametrize("sdk", RELEASES)
def test_each_release_is_read(sdk, tmp_path):
    write_net(write_artifacts(tmp_path) / NET, version=RELEASES[sdk].net_version)
    write_described_io(tmp_path / IO, RELEASES[sdk].io_size, (1, 3, 5, 7))
    result, io = verify(tmp_path), read_io(tmp_path / IO)
    assert (result.faults, result.sdk, result.bits) == ((), sdk, 8)
    assert [(t.name, t.shape, t.dtype, t.scale) for t in io.inputs + io.outputs] == [
        (name, (1, 3, 5, 7), "float32", 1) for name in "xy"
    ]


def test_an_unknown_release_and_layout_are_called_so(tmp_path):
    write_net(write_artifacts(tmp_path) / NET, version=0x20310101)
    write_io(tmp_path / IO, 400_000)
    result = verify(tmp_path)
    assert (result.faults, result.sdk) == ((), None)
    assert ["unknown" in note for note in result.notes if IO in note or "0x20310101" in note] == [True, True]


def test_subgraphs_of_two_releases(tmp_path):
    (write_artifacts(tmp_path) / "onnxrtMetaData.txt").unlink()
    (tmp_path / "allowedNode.txt").write_text("2 1 0 1 1")
    write_net(tmp_path / "t_tidl_net.bin", version=0x20240401)
    write_io(tmp_path / "t_tidl_io_1.bin", 93976)
    assert codes(tmp_path) == ["release-mismatch"]


@pytest.mark.parametrize(("shape", "expected"), [((1, 4, 4, 3), []), ((1, 3, 8, 8), ["wrong-model"])])
def test_artifacts_of_the_same_model_at_another_size(shape, expected, tmp_path):
    write_model(write_artifacts(tmp_path) / "m.onnx", 0)
    write_described_io(tmp_path / IO, 378392, shape)
    assert codes(tmp_path) == expected


def test_a_small_share_on_the_accelerator_is_shown(tmp_path):
    (write_artifacts(tmp_path) / "allowedNode.txt").write_text(" ".join(map(str, [1, 23, *range(23)])))
    metadata = tmp_path / "onnxrtMetaData.txt"
    metadata.write_text(metadata.read_text().replace("numGraphNodes=1", "numGraphNodes=184"))
    shown = CliRunner().invoke(cli, ["verify", str(tmp_path)]).stdout
    assert "23 of 184" in shown
    assert "161 node(s) run on the Arm" in shown


@pytest.mark.parametrize(
    "damage",
    [
        lambda f: (f / NET).unlink(),
        lambda f: (f / IO).write_bytes(b""),
        lambda f: write_net(f / "earlier_tidl_net.bin"),
    ],
)
def test_deploy_refuses_what_verify_fails(damage, tmp_path):
    damage(write_bundle(tmp_path, compiled=True) / "artifacts")
    with pytest.raises(CheckFailed, match="fails verification"):
        deploy(tmp_path, board="tda4vm")


def test_size_points_to_float_only_beyond_any_overhead(tmp_path):
    write_model(write_artifacts(tmp_path) / "m.onnx", np.zeros(4_500_000), "MatMul")
    write_net(tmp_path / NET, size=41_000_000)  # a release whose overhead is unknown
    assert codes(tmp_path) == []
    write_io(tmp_path / IO, 37256)
    write_net(tmp_path / NET, version=0x20211201, size=12_000_000)
    assert codes(tmp_path) == []
    write_net(tmp_path / NET, version=0x20211201, size=18_100_000)
    assert codes(tmp_path) == ["float-net"]


@pytest.mark.parametrize(("width", "expected"), [(1, []), (2, []), (4, ["float-net"])])
def test_the_parameters_own_bytes_tell_float_whatever_the_overhead(width, expected, tmp_path):
    write_model(write_artifacts(tmp_path) / "m.onnx", np.zeros(5_400_000), "MatMul")
    write_tabled_net(tmp_path / NET, width * 5_400_000 + 10_000)
    assert codes(tmp_path) == expected


def test_a_net_with_a_table_cannot_lose_a_byte(tmp_path):
    write_tabled_net(write_artifacts(tmp_path) / NET, 1000, overhead=1000)
    assert codes(tmp_path) == []
    (tmp_path / NET).write_bytes((tmp_path / NET).read_bytes()[:-1])
    assert codes(tmp_path) == ["truncated"]


@real
@pytest.mark.parametrize(
    ("name", "parameter_bytes"),
    [
        ("deeplab-8bit-tflite/artifacts/201", None),
        ("alike-16bit/artifacts/134", 351616),
        ("fcnn-8bit-sdk9-partial/_cnn_cnn.5_relu_Relu_output_0", 960448),
    ],
)
def test_the_table_is_found_in_real_nets(name, parameter_bytes):
    net = read_net_header(REAL / f"{name}_tidl_net.bin")
    assert net.parameter_bytes == parameter_bytes
    assert (net.least_size == net.size) == (parameter_bytes is not None)


@pytest.mark.parametrize(
    ("sdk", "version", "expected"),
    [
        ("11.2.1", 0x20251208, ["release-mismatch"]),
        ("11.2.1", 0x20260423, []),
        ("11.2.1", 0x20310101, []),
        ("11_00_07_00", 0x20250429, []),
        ("11_00_07_00", 0x20250630, []),
        ("11_00_07_00", 0x20241120, ["release-mismatch"]),
    ],
)
def test_tools_of_an_unknown_format_are_held_to_those_that_it_could_be(sdk, version, expected, tmp_path):
    write_net(write_artifacts(tmp_path) / NET, version=version)
    write_io(tmp_path / IO, 378392 if version >= 0x20251208 else 94616)
    findings = Findings()
    check_artifacts(tmp_path, findings, bits=8, sdk=sdk, onnx_route=True)
    assert [fault.code for fault in findings.faults] == expected


def test_cut_and_garbled_files_never_raise(tmp_path):
    rng, seen = random.Random(0), set()
    for _ in range(200):
        path = rng.choice(sorted(write_artifacts(tmp_path).iterdir()))
        data = bytearray(path.read_bytes())
        for _ in range(4):
            data[rng.randrange(min(len(data), 72))] = rng.randrange(256)
        path.write_bytes(data[: rng.choice([len(data), rng.randrange(len(data))])])
        seen.update(codes(tmp_path))
    assert {"file-damaged", "truncated"} <= seen


def test_a_bundle_is_held_to_its_manifest(tmp_path):
    assert codes(write_bundle(tmp_path, compiled=True)) == []
    (tmp_path / "sim.onnx").unlink()
    write_net(tmp_path / "artifacts" / NET, version=0x20240401)
    write_io(tmp_path / "artifacts" / IO, 93976)
    assert codes(tmp_path) == ["file-changed", "file-changed", "file-missing", "release-mismatch"]


@pytest.mark.parametrize("name", ["manifest.json", "absent"])
def test_a_damaged_manifest_or_missing_folder_is_bad_input(name, tmp_path):
    (write_bundle(tmp_path, compiled=True) / "manifest.json").write_text("{")
    with pytest.raises(InputError, match="damaged" if name == "manifest.json" else "not a folder"):
        verify(tmp_path if name == "manifest.json" else tmp_path / name)


@pytest.mark.parametrize(("compiled", "exit_code", "faults"), [(True, 0, []), (False, 1, ["not-compiled"])])
def test_command(compiled, exit_code, faults, tmp_path):
    run = CliRunner().invoke(
        cli, ["verify", str(write_bundle(tmp_path, compiled=compiled)), "--bits=8", "--json"]
    )
    assert run.exit_code == exit_code
    assert [fault["code"] for fault in json.loads(run.stdout)["faults"]] == faults


def test_the_docs_list_every_code():
    page = (ROOT / "docs/reference/faults.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z-]+)`", page, re.MULTILINE)) == set(REMEDIES)
