"""Loading and cleaning, against onnxruntime on the original."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from edgekit import InputError
from edgekit.frontend.clean import clean
from edgekit.frontend.onnx_file import fix_shapes, load_model
from edgekit.targets import find_sdk
from tests.support.ordinary_models import FOLDING, ORDINARY, between_convs, ints
from tests.support.small_models import random_frames, run


@pytest.fixture
def cleaned(tmp_path):
    def load_and_clean(model, sdk="11.2"):
        onnx.save(model, tmp_path / "net.onnx")
        loaded = load_model(tmp_path / "net.onnx")
        fix_shapes(loaded, {})
        return ir.to_proto(clean(loaded, find_sdk(sdk)))

    return load_and_clean


def unnamed(model):
    """onnxruntime refuses two nodes of one name."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for node in copy.graph.node:
        node.name = ""
    return copy


@pytest.mark.parametrize(("sdk", "opset", "ir_version"), [("8.6", 13, 7), ("9.2", 18, 8), ("11.2", 19, 8)])
@pytest.mark.parametrize("case", ORDINARY)
def test_the_cleaned_graph_suits_the_sdk_and_gives_the_same_results(cleaned, case, sdk, opset, ir_version):
    model = cleaned(ORDINARY[case], sdk)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version <= opset) for entry in model.opset_import] == [("", True)]
    assert model.ir_version <= ir_version
    names = [node.name for node in model.graph.node]
    assert len(set(names)) == len(names)
    assert all(name and not set(name) & set(", ") for name in names)
    assert not any(item.name == "auto_pad" for node in model.graph.node for item in node.attribute)

    frames = random_frames(ORDINARY[case], 2)
    for feed in ({name: values[k, ...] for name, values in frames.items()} for k in range(2)):
        wanted, got = run(unnamed(ORDINARY[case]), feed), run(model, feed)
        assert list(got) == list(wanted)
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("case", FOLDING)
def test_batch_norm_is_folded(cleaned, case):
    assert "BatchNormalization" not in {node.op_type for node in cleaned(FOLDING[case]).graph.node}


@pytest.mark.parametrize(
    ("body", "sdk", "named"),
    [
        ("t = Trilu(c)", "8.6", "Trilu"),
        ('t = Resize<mode = "linear", antialias = 1>(c, "", "", s)', "8.6", "Resize.*antialias"),
        ('t = Pad<mode = "wrap">(c, p)', "9.2", "Pad.*wrap"),
        (
            't = Resize<coordinate_transformation_mode = "half_pixel_symmetric">(c, "", "", s)',
            "9.2",
            "Resize.*symmetric",
        ),
    ],
)
def test_a_node_that_cannot_be_lowered_is_named(cleaned, body, sdk, named):
    model = between_convs(body, 20, s=ints(1, 4, 4, 4), p=ints(0, 0, 1, 1, 0, 0, 1, 1))
    with pytest.raises(InputError, match=f"(?s){named}.*--sdk"):
        cleaned(model, sdk)
