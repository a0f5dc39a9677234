import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from edgekit.errors import CheckFailed, InputError
from edgekit.optimizer import loop

RNG = np.random.default_rng(0)
WEIGHTS = (RNG.standard_normal((64, 64)) / 8).astype(np.float32)
X, GUIDE = RNG.standard_normal((2, 3, 64)).astype(np.float32)


def saved(folder, text, opset=17, ir_version=8):
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}, "local": 1]> {text}'
    )
    if ", w)" in text:
        model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, folder / "step.onnx")
    return folder / "step.onnx"


def denoiser(folder, timestep="float t", **versions):
    column = "u = Cast<to=1>(t)" if "[" not in timestep else "c = Cast<to=1>(t)\n u = Flatten<axis=1>(c)"
    text = f"""g (float[batch,64] x, {timestep}, float[batch,64] guide)
        => (float[batch,64] noise, float[batch,64] y) {{
        {column}
        phase = Sin(u)
        mixed = MatMul(x, w)
        shifted = Add(mixed, phase)
        noise = Tanh(shifted)
        pull = Mul(noise, guide)
        y = Sub(x, pull) }}"""
    return saved(folder, text, **versions)


def looped(step, **options):
    output = step.with_name("looped.onnx")
    edgekit.optimize(step, output=output, **options)
    onnx.checker.check_model(output, full_check=True)
    return ort.InferenceSession(output)


def in_numpy(timesteps):
    x, noise = X, None
    for t in timesteps:
        noise = np.tanh(x @ WEIGHTS + np.sin(np.float32(t)))
        x = x - noise * GUIDE
    return noise, x


def steps(count):
    return np.array(count, np.int64)


@pytest.mark.parametrize(
    ("timestep", "dtype"),
    [
        ("float t", "float32"),
        ("int64[1] t", "int64"),
        ("int32[batch] t", "int32"),
        ("double[other] t", "float64"),
        ("float16[batch,1] t", "float16"),
        ("int64[3] t", "int64"),
    ],
)
def test_it_equals_a_python_loop_over_any_timesteps(tmp_path, timestep, dtype):
    shape = {"x": (3, 64), "guide": (3, 64)}
    session = looped(
        denoiser(tmp_path, timestep), loop={"x": "y"}, timestep="t", shape=shape if "3]" in timestep else None
    )
    assert [value.name for value in session.get_inputs()] == ["x", "timesteps", "guide"]
    for timesteps in ([800, 600, 400, 200, 0], [999, 761, 130, 129, 7, 1], [5], []):
        noise, y = session.run(
            ["noise", "y"], {"x": X, "guide": GUIDE, "timesteps": np.array(timesteps, dtype)}
        )
        wanted_noise, wanted = in_numpy(timesteps)
        np.testing.assert_allclose(y, wanted, rtol=0, atol=1e-5)
        if timesteps:
            np.testing.assert_allclose(noise, wanted_noise, rtol=0, atol=1e-5)
        else:
            assert noise.shape == (0, 64)


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (9, 4), (11, 6), (21, 10)])
def test_it_equals_a_python_loop_without_timesteps(tmp_path, opset, ir_version):
    session = looped(denoiser(tmp_path, opset=opset, ir_version=ir_version), loop={"x": "y"})
    for count in (0, 1, 6):
        feed = {"x": X, "guide": GUIDE, "t": np.array(2, np.float32), "steps": steps(count)}
        np.testing.assert_allclose(session.run(["y"], feed)[0], in_numpy([2] * count)[1], rtol=0, atol=1e-5)


def test_it_follows_fusion_and_fp16(tmp_path):
    step, half = denoiser(tmp_path), tmp_path / "half.onnx"
    edgekit.optimize(step, output=half, fuse=True, fp16=True)
    session, x = ort.InferenceSession(half), X
    for t in (9, 4, 3):
        (x,) = session.run(["y"], {"x": x, "guide": GUIDE, "t": np.array(t, np.float32)})
    session = looped(step, fuse=True, fp16=True, loop={"x": "y"}, timestep="t")
    (y,) = session.run(["y"], {"x": X, "guide": GUIDE, "timesteps": np.float32([9, 4, 3])})
    np.testing.assert_allclose(y, x, rtol=0, atol=1e-5)
    assert (tmp_path / "looped.onnx").read_bytes().count(WEIGHTS.astype(np.float16).tobytes()) == 1


def test_in_a_folder_each_flag_goes_to_the_model_that_it_fits(tmp_path):
    for name in ("encoder", "unet"):
        (tmp_path / "in" / name).mkdir(parents=True)
    saved(
        tmp_path / "in/encoder",
        "g (float[1,3,8,8] x) => (float[1,3,8,8] z) { n = RandomNormalLike(x)\n z = Add(x, n) }",
    )
    denoiser(tmp_path / "in/unet")
    encoder, unet = edgekit.optimize(
        tmp_path / "in", output=tmp_path / "out", loop={"x": "y"}, embed_preprocessing=True
    ).models
    assert (encoder.loop, encoder.embedded.replaces) == (None, "x")
    assert (unet.loop.counter, unet.embedded) == ("steps", None)


def test_weights_are_stored_once(tmp_path):
    looped(denoiser(tmp_path), loop={"x": "y"}, timestep="t")
    assert (tmp_path / "looped.onnx").read_bytes().count(WEIGHTS.tobytes()) == 1


def test_states_change_together_and_may_grow(tmp_path):
    text = """g (int64[1] a, int64[1] b, int64[n] past)
        => (int64[1] b, int64[1] sum, int64[m] present, int64 size) {
        sum = Add(a, b)
        present = Concat<axis=0>(past, sum)
        size = Size(present) }"""
    session = looped(saved(tmp_path, text), loop={"a": "b", "b": "sum", "past": "present"})
    feed = {"a": steps([0]), "b": steps([1]), "past": steps([1])}
    assert [v.tolist() for v in session.run(None, feed | {"steps": steps(5)})] == [
        [5],
        [8],
        [1, 1, 2, 3, 5, 8],
        6,
    ]
    assert [v.tolist() for v in session.run(None, feed | {"steps": steps(0)})] == [[0], [1], [1], 0]


def test_functions_branches_and_clashing_names(tmp_path):
    text = """g (float[2] x, float[2] steps, float timesteps) => (float[2] loop) <float limit = {10}> {
        steps_2 = local.Twice(x)
        early = Greater(timesteps, limit)
        loop = If(early) <
            then_branch = a () => (float[2] up) { up = Add(steps_2, steps) },
            else_branch = b () => (float[2] down) { down = Sub(x, timesteps) }> }
        <domain: "local", opset_import: ["": 17]> Twice (x) => (y) { y = Add(x, x) }"""
    feed = {"x": np.float32([1, 2]), "steps": np.float32([1, 0])}
    session = looped(saved(tmp_path, text), loop={"x": "loop"}, timestep="timesteps")
    assert session.run(["loop"], feed | {"timesteps": np.float32([20, 11, 3])})[0].tolist() == [4, 5]
    session = looped(saved(tmp_path, text), loop={"x": "loop"})
    feed |= {"timesteps": np.array(20, np.float32), "steps_3": steps(2)}
    assert session.run(["loop"], feed)[0].tolist() == [7, 8]


def test_a_wrong_loop_is_not_written(tmp_path, monkeypatch):
    wrap = loop.wrap
    monkeypatch.setattr(loop, "wrap", lambda model, _, timestep: wrap(model, {"x": "noise"}, timestep))
    with pytest.raises(CheckFailed, match="differs from a Python loop"):
        looped(denoiser(tmp_path), loop={"x": "y"})
    assert not (tmp_path / "looped.onnx").exists()


def test_a_step_that_draws_noise_is_not_called_equal(tmp_path):
    step = saved(tmp_path, "g (float[8] x) => (float[8] y) { n = RandomNormalLike(x)\n y = Add(x, n) }")
    (result,) = edgekit.optimize(step, output=tmp_path / "out.onnx", loop={"x": "y"}).models
    assert result.loop.change is None
    assert "not compared" in result.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loop": {"y": "x"}}, "no input `y`.\nIts inputs are: x, t, guide"),
        ({"loop": {"x": "z"}}, "no output `z`"),
        ({"loop": {"t": "y"}}, "cannot feed the input `t`"),
        ({"loop": {"x": "y"}, "timestep": "x"}, "both"),
        ({"loop": {"x": "y"}, "timestep": "guide"}, "no timestep"),
        ({"timestep": "t"}, "belongs to a loop"),
    ],
)
def test_bad_names_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        looped(denoiser(tmp_path), **options)


def test_the_command_names_the_new_input(tmp_path):
    def run(*flags):
        return CliRunner().invoke(
            cli, ["optimize", str(denoiser(tmp_path)), "-o", str(tmp_path / "o.onnx"), *flags]
        )

    assert "The new input steps" in run("--loop", "x=y").stdout
    found = json.loads(run("--loop", "x=y", "--timestep", "t", "--json").stdout)["models"][0]["loop"]
    assert (found["counter"], found["states"]) == ("timesteps", {"x": "y"})
    assert run("--loop", "x").exit_code == run("--loop", "x=y", "--loop", "x=noise").exit_code == 2


def test_fp16_that_overflows_only_in_a_later_step_is_not_written(tmp_path):
    body = "k = Constant<value_float = 100.0>()  m = MatMul(x, w)  y = Mul(m, k)"
    step = saved(tmp_path, f"g (float[1,64] x) => (float[1,64] y) {{ {body} }}")
    edgekit.optimize(step, output=tmp_path / "half.onnx", fp16=True)
    with pytest.raises(CheckFailed, match="3 steps in fp16 give NaN or infinity in 'y'"):
        looped(step, fp16=True, loop={"x": "y"})
    assert not (tmp_path / "looped.onnx").exists()


@pytest.mark.parametrize(("gain", "warned"), [(1.0, False), (20.0, True)])
def test_fp16_error_that_grows_with_each_step_gets_a_warning(tmp_path, gain, warned):
    body = f"k = Constant<value_float = {gain}>()  m = MatMul(x, w)  a = Mul(m, k)  y = Sin(a)"
    step = saved(tmp_path, f"g (float[1,64] x) => (float[1,64] y) {{ {body} }}")
    [model] = edgekit.optimize(step, output=tmp_path / "out.onnx", fp16=True, loop={"x": "y"}).models
    assert any("After 3 steps" in warning for warning in model.warnings) == warned
