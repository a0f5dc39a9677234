import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.frontend.clean import clean
from edgekit.frontend.pytorch import from_pytorch
from edgekit.graph import session
from edgekit.graph.session import Session
from edgekit.targets import find_sdk

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
torch_files = pytest.importorskip("edgekit.frontend.torch_files")

nn = torch.nn
X = torch.linspace(-1, 1, 192).view(1, 3, 8, 8)
FACTORY = """
from torch import nn
def build():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout())
"""


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout())


def expected(module):
    return module.eval()(X).detach().numpy()


class Marker:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, path = network().eval(), tmp_path_factory.mktemp("program") / "net.pt2"
    free = [{0: torch.export.Dim("batch")}]
    torch.export.save(torch.export.export(module, (torch.zeros(2, 3, 8, 8),), dynamic_shapes=free), path)
    return module, path


def test_a_factory_and_weights_named_in_the_settings_become_a_bundle(tmp_path):
    module = network()
    (tmp_path / "my_networks.py").write_text(FACTORY)
    torch.save({"epoch": 3, "state_dict": nn.DataParallel(module).state_dict()}, tmp_path / "best.pth")
    np.save(tmp_path / "frames.npy", np.random.default_rng(0).normal(size=(8, 3, 8, 8)).astype("f"))
    config = tmp_path / "edgekit.toml"
    config.write_text('model = "my_networks:build"\nweights = "best.pth"\ncompile.shape.image = [1, 3, 8, 8]')
    bundle = edgekit.compile(None, tmp_path / "frames.npy", tmp_path / "bundle", config=config).bundle
    got = Session(bundle / "float.onnx").run({"image": X.numpy()})["output"]
    np.testing.assert_allclose(got, expected(module), atol=1e-5)
    assert b"site-packages" not in (bundle / "float.onnx").read_bytes()
    assert str(tmp_path) not in sys.path


def test_the_command_takes_a_program_with_a_free_batch(saved):
    result = CliRunner().invoke(cli, ["inspect", str(saved[1]), "--json"])
    report = json.loads(result.stdout)
    assert report["after"]["subgraphs"] == 1
    assert "opset" in report["notes"][0] and "free batch" in report["notes"][1]


def test_a_module_is_exported_in_eval_mode_and_left_as_it_was():
    module = network()
    module[2].eval()
    model = from_pytorch(module, example_inputs=X)
    assert [layer.training for layer in module] == [True, True, False, True]
    assert module[1].num_batches_tracked == 0
    got = session.results(model, [{"input": X.numpy()}])[0]["output"]
    np.testing.assert_allclose(got, expected(module), atol=1e-5)


def test_shapes_go_to_the_parameters_that_they_name():
    class Two(nn.Module):
        def forward(self, left, right):
            return {"gap": left - right}

    model = from_pytorch(Two(), shape={"right": [1], "left": [2]})
    feed = {"left": np.float32([5, 7]), "right": np.float32([1])}
    assert session.results(model, [feed])[0]["gap"].tolist() == [4, 6]


def test_an_even_chunk_survives_lowering_the_opset():
    class Gate(nn.Module):
        def forward(self, x):
            return torch.mul(*x.chunk(2, 1))

    model = clean(from_pytorch(Gate(), shape={"x": [1, 4]}), find_sdk("11.2"))
    assert session.results(model, [{"x": np.float32([[1, 2, 3, 4]])}])[0]["output"].tolist() == [[3, 8]]


def test_an_export_that_differs_fails_even_with_zeros_as_the_example():
    class TwoFaced(nn.Module):
        def forward(self, x):
            return x * (2 if torch.compiler.is_exporting() else 3)

    with pytest.raises(CheckFailed, match="differs from PyTorch"):
        edgekit.inspect(TwoFaced(), example_inputs=torch.zeros(1, 4))


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(3), nn.Dropout()])
def test_a_program_in_training_mode_is_refused(layer):
    with pytest.raises(InputError, match="training mode"):
        from_pytorch(torch.export.export(layer, (X,)))


def test_safetensors_fill_shared_weights(tmp_path):
    source, target = (nn.Sequential(*[nn.Linear(2, 2)] * 2) for _ in range(2))
    safetensors.save_model(source, tmp_path / "w.safetensors")
    torch_files.load_weights(target, tmp_path / "w.safetensors")
    assert torch.equal(target[1].weight, source[1].weight)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("0.bias"), r"1 missing \(0.bias\)"),
        (lambda state: state.update(extra=X), r"1 unexpected \(extra\)"),
        (lambda state: state.update({"0.bias": X}), "size mismatch"),
        (lambda state: state.clear(), "no state dict"),
    ],
)
def test_weights_must_fit(tmp_path, change, message):
    state = network().state_dict()
    change(state)
    torch.save(state, tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        edgekit.inspect(network(), weights=tmp_path / "w.pt", example_inputs=X)


def test_pickled_objects_in_weights_are_not_loaded(tmp_path):
    torch.save({"model": Marker(tmp_path / "ran")}, tmp_path / "w.pt")
    with pytest.raises(InputError, match="pickled"):
        from_pytorch(network(), weights=tmp_path / "w.pt", example_inputs=X)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("part", ["sample_inputs/model.pt", "weights/weight_0"])
def test_pickled_objects_in_a_program_are_not_loaded(saved, tmp_path, part):
    torch.save(Marker(tmp_path / "ran"), tmp_path / "object")
    with zipfile.ZipFile(saved[1]) as source, zipfile.ZipFile(tmp_path / "net.pt2", "w") as changed:
        for name in source.namelist():
            content = (tmp_path / "object").read_bytes() if name.endswith(part) else source.read(name)
            if part.startswith("weights") and name.endswith("weights_config.json"):
                content = content.replace(b'"use_pickle": false', b'"use_pickle": true')
            changed.writestr(name, content)
    with pytest.raises(InputError, match="pickled"):
        from_pytorch(tmp_path / "net.pt2")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("best.pth", "package.module:factory --weights best.pth"),
        ("absent.pt2", "Cannot read absent.pt2"),
        ("net.onnx --weights best.pth", "takes no weights"),
        ("absent.module:build", "No module named 'absent'"),
        ("local_networks:absent", "no attribute 'absent'"),
        ("torch.nn:Conv2d", "needs no arguments"),
        ("builtins:dict", "not a torch.nn.Module"),
        ("local_networks:build", "--shape input=1,3,H,W"),
        ("local_networks.py:build --shape x=1,5,8,8", "fails in PyTorch"),
        ("local_networks:build --weights absent.pt", "Cannot read the weights"),
    ],
)
def test_bad_input_is_explained(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("local_networks.py").write_text(FACTORY)
    result = CliRunner().invoke(cli, ["inspect", *arguments.split(), "--json"])
    assert result.exit_code == 2
    assert message in " ".join(json.loads(result.stdout)["error"].values())


def test_without_torch_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(EnvironmentFault, match=r'pip install "\.\[torch\]"'):
        edgekit.inspect("net.pt2")


def test_torch_is_imported_only_on_use():
    code = "import sys, edgekit.workflows.compile; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_checkpoint_may_hold_numpy_scalars(tmp_path):
    module = network()
    torch.save(
        {"best": np.float64(0.9), "epoch": np.int64(3), "state_dict": module.state_dict()}, tmp_path / "w.pt"
    )
    model = from_pytorch(network(), weights=tmp_path / "w.pt", example_inputs=X)
    (got,) = session.results(model, [{model.graph.inputs[0].name: X.numpy()}])
    np.testing.assert_allclose(*got.values(), expected(module), atol=1e-5)


def test_init_takes_a_program(saved, tmp_path):
    result = edgekit.init(saved[1], config=tmp_path / "edgekit.toml")
    assert result.inputs[0].shape[1:] == (3, 8, 8)
    assert edgekit.inspect(config=result.config).ok
