"""Runs the model in this folder on the TDA4VM. README.md says what goes in and what comes out.

    python3 infer.py INPUT [--cpu] [-o RESULTS.npz]

    from infer import Model
    model = Model()
    outputs = model.run_image(rgb)  # or model.run({name: array}), in your model's own units

It needs Python 3.6, numpy and onnxruntime, and Pillow or OpenCV to read an image file.
"""

import argparse
import contextlib
import ctypes
import json
import os
import re
import sys
import tempfile
import zipfile
from typing import Any, Dict, Iterator, List

import numpy as np
import onnxruntime

Table = Dict[str, Any]
HERE = os.path.dirname(os.path.abspath(__file__))
TIDL, CPU = "TIDLExecutionProvider", "CPUExecutionProvider"
LOGGED_ERROR = (  # tivxQueueGet logs its empty queue after every good run
    r".*(VX_ZONE_ERROR: *\[(?!tivxQueueGet:\d+\] *no elements)|TIDL_RT_OVX: ERROR|Invoke Failed"
    r"|Create state function failed).*"
)
KERNELS: Table = {  # Pillow's filters: how far each reaches, and its weight at a distance
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, lambda x: np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) / -2)),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}


class Model:
    """Raises RuntimeError rather than run on the Arm cores, unless `cpu` asks for the simulation there."""

    def __init__(self, folder: str = HERE, cpu: bool = False) -> None:
        folder = os.path.abspath(folder)
        with open(os.path.join(folder, "manifest.json"), encoding="utf-8-sig") as file:
            self.manifest = json.load(file)
        self.cpu, self._proven = cpu, cpu
        path = "sim.onnx" if cpu else "model/model.onnx"
        if not (cpu or self.manifest["compiled"]):
            raise RuntimeError("This bundle is not compiled. Pass --cpu to run its simulation.")
        if not os.path.isfile(os.path.join(folder, path)):
            raise RuntimeError(f"{path} is missing. Deploy or pack again{' with --cpu' * cpu}.")
        if not (cpu or TIDL in onnxruntime.get_available_providers()):
            raise RuntimeError(f"This onnxruntime has no {TIDL}. Use the board's own python3, or --cpu.")
        os.environ.update(TIDL_RT_ONNX_VARDIM="1", TIDL_RT_PERFSTATS="1")
        settings = onnxruntime.SessionOptions()
        # TI's artifacts index the graph's nodes, and fusions would change how sim.onnx rounds.
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers = {CPU: {}} if cpu else {TIDL: {"artifacts_folder": f"{folder}/artifacts"}, CPU: {}}
        with self._watching_the_log():
            self.session = onnxruntime.InferenceSession(
                os.path.join(folder, path),
                sess_options=settings,
                providers=list(providers),
                provider_options=list(providers.values()),
            )
        if not (cpu or TIDL in self.session.get_providers()):
            raise RuntimeError("onnxruntime fell back to the CPU. Run `edgekit doctor --board NAME`.")

    def run(self, inputs: Table) -> Table:
        """An array for each input's name, in the units of your own model. A batch runs frame by frame."""
        feed, specs = {}, self.manifest["inputs"]
        is_batch = np.size(inputs[specs[0]["name"]]) > np.prod(specs[0]["shape"])
        if is_batch and self.manifest.get("batch", 1) > 1:
            frames = [self.run(dict(zip(inputs, frame))) for frame in zip(*inputs.values())]
            return {name: np.concatenate([outputs[name] for outputs in frames]) for name in frames[0]}
        for spec in specs:
            values = shaped(np.asarray(inputs[spec["name"]], spec["dtype"]), spec)
            adapter = self.manifest["adapters"].get(spec["name"])
            if adapter and not self.cpu:  # the accelerator takes pixels
                shape = (-1,) + (1,) * (values.ndim - 1 - adapter["channel_axis"])
                mean, std = (np.array(adapter[key], np.float32).reshape(shape) for key in ("mean", "std"))
                values = np.rint(values * std + mean).clip(0, 255).astype(np.uint8)
            feed[spec["name"]] = values
        return self._run(feed)

    def run_image(self, rgb: Any) -> Table:
        """One uint8 image of any size, height x width x RGB. OpenCV's is `frame[..., ::-1]`."""
        spec, settings = self.manifest["inputs"][0], self.manifest["preprocess"]
        shape, rgb = spec["shape"], np.asarray(rgb)
        if (
            len(self.manifest["inputs"]) > 1
            or len(shape) not in (3, 4)
            or not {shape[-3], shape[-1]} & {1, 3}
        ):
            raise ValueError("An image cannot feed this model. Give it arrays.")
        if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
            raise ValueError(f"An image is uint8, height x width x 3, not {rgb.dtype} {list(rgb.shape)}.")
        planar = shape[-3] in (1, 3)
        if shape[-3 if planar else -1] == 1:
            rgb = ((rgb.dot([19595, 38470, 7471]) + 0x8000) >> 16).astype(np.uint8)[..., None]
        values = rgb[..., ::-1] if settings["bgr"] else rgb
        values = fitted(values, shape[-2:] if planar else shape[-3:-1], settings)
        takes_pixels = spec["name"] in self.manifest["adapters"] and not self.cpu
        if np.dtype(spec["dtype"]).kind == "f" and not takes_pixels:
            values = (values - np.array(settings["mean"])) / np.array(settings["std"])
        values = np.broadcast_to(values.transpose(2, 0, 1) if planar else values, shape)
        return self._run(
            {spec["name"]: np.array(values, "uint8" if takes_pixels else spec["dtype"], order="C")}
        )

    def _run(self, feed: Table) -> Table:
        specs = self.manifest["outputs"]
        with self._watching_the_log():
            outputs = self.session.run([spec["name"] for spec in specs], feed)
        if not (self._proven or any("ts:subgraph_" in key for key in self.session.get_TI_benchmark_data())):
            raise RuntimeError("Nothing was offloaded: all ran on the CPU. Run `edgekit verify`.")
        self._proven = True
        return {spec["name"]: shaped(output, spec) for spec, output in zip(specs, outputs)}

    @contextlib.contextmanager
    def _watching_the_log(self) -> Iterator[None]:
        """TIDL can print an error and return junk, so its output is read until one frame has passed."""
        if self._proven:
            yield
            return
        sys.stdout.flush()
        with tempfile.TemporaryFile() as log:
            streams = {number: os.dup(number) for number in (1, 2)}
            try:
                for number in streams:
                    os.dup2(log.fileno(), number)
                yield
            finally:
                ctypes.CDLL(None).fflush(None)
                for number, original in streams.items():
                    os.dup2(original, number)
                    os.close(original)
                log.seek(0)
                text = log.read().decode(errors="replace")
                sys.stderr.write(text)
        error = re.search(LOGGED_ERROR, text)
        if error:
            raise RuntimeError(f'TIDL logged "{error.group().strip()}". Is the bundle for this SDK?')


def shaped(array: Any, spec: Table) -> Any:
    """Axes of size 1 may come and go, as they do in TIDL. Any other difference is an error."""
    shape = spec["shape"]
    if -1 in shape:
        return array.reshape(array.shape[-len(shape) :])
    if [size for size in array.shape if size != 1] != [size for size in shape if size != 1]:
        raise ValueError(f"{spec['name']} has shape {list(array.shape)}, and should have {shape}.")
    return array.reshape(shape)


def fitted(image: Any, size: List[int], settings: Table) -> Any:
    """An image at `size`, height and width, by the manifest's `preprocess`."""
    sides, scaled = list(image.shape[:2]), size
    if settings["resize"] == "crop" and sides != size:
        wanted, side = max(zip(size, sides), key=lambda pair: pair[0] / pair[1])
        scaled = [length * int(wanted / settings["crop_share"] + 1e-6) // side for length in sides]
    elif settings["resize"] == "letterbox":
        scaled = [max(1, round(side * min(size[0] / sides[0], size[1] / sides[1]))) for side in sides]
    kept = [np.arange(min(new, room)) + max(new - room, 0) // 2 for new, room in zip(scaled, size)]
    how = settings["interpolation"]
    image = (antialiased if how in KERNELS else sampled)(image, scaled, kept, how)
    height, width, channels = image.shape
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    if settings["pad_position"] == "top-left":
        top = left = 0
    canvas = np.full((*size, channels), settings["pad_color"], np.uint8)
    canvas[top : top + height, left : left + width] = image
    return canvas


def antialiased(image: Any, scaled: List[int], kept: List[Any], how: str) -> Any:
    """The kept rows and columns of the scaled image, in Pillow's fixed point, width first."""
    support, kernel = KERNELS[how]
    for axis in (1, 0):
        length, count = image.shape[axis], len(kept[axis])
        if length == scaled[axis] == count:
            continue
        start, end = ((kept[axis][0] + np.array([0, count])) * length / scaled[axis]).astype(np.float32)
        step = float(end - start) / count
        radius = support * max(step, 1.0)
        centres = float(start) + (np.arange(count) + 0.5) * step
        taps = np.floor(centres - radius + 0.5).astype(int) + np.arange(int(2 * radius) + 1)[:, None]
        distances = abs(taps + 0.5 - centres) / max(step, 1.0)
        weights = kernel(distances) * (distances < support) * (taps >= 0) * (taps < length)
        weights = (weights / weights.sum(axis=0) * 2**22 + np.copysign(0.5, weights)).astype(np.int32)
        image = ((weighted(image, axis, taps, weights) + 2**21) >> 22).clip(0, 255).astype(np.uint8)
    return image


def sampled(image: Any, scaled: List[int], kept: List[Any], how: str) -> Any:
    """Likewise for OpenCV's filters, and for the nearest pixel."""
    enlarges = scaled[0] > image.shape[0] or scaled[1] > image.shape[1]
    for axis, index in enumerate(kept):
        step, zoom = image.shape[axis] / scaled[axis], scaled[axis] / image.shape[axis]
        if how == "area" and enlarges:
            taps = np.floor(index * (1 / zoom)) + np.arange(2)[:, None]
            share = (index + 1 - taps[1] * zoom).astype(np.float32).clip(0) % 1
            weights = np.array([1 - share, share], float)
        elif how == "area":
            taps = np.floor(index * step) + np.arange(int(step) + 2)[:, None]
            overlaps = np.minimum(taps + 1, (index + 1) * step) - np.maximum(taps, index * step)
            weights = overlaps.clip(0) / step
        elif how == "opencv-linear":
            centres = (index + 0.5) * step - 0.5
            taps = np.floor([centres, np.floor(centres) + 1])
            weights = 1 - abs(taps - centres)
        else:
            pillows = np.cumsum([step / 2] + [step] * index[-1])[index]
            taps = np.floor([pillows if how == "nearest" else index * (1 / zoom)])
            weights = np.ones(taps.shape)
        image = weighted(image, axis, taps.astype(int), weights)
    return (image + 0.5).astype(np.uint8)


def weighted(image: Any, axis: int, taps: Any, weights: Any) -> Any:
    weights = weights.reshape(weights.shape + (1,) * (2 - axis))
    return sum(image.take(tap, axis, mode="clip") * weight for tap, weight in zip(taps, weights))


def read_image(path: str, bit_depth: int = 16) -> Any:
    """`bit_depth` is what a 16-bit file uses."""
    try:
        from PIL import Image
    except ImportError:
        import cv2

        bgr = cv2.imread(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if bgr is None:
            raise ValueError(f"Cannot read the image {path}.") from None
        return (bgr if bgr.itemsize == 1 else narrowed(bgr, bit_depth))[..., ::-1]
    with Image.open(path) as file:
        if bit_depth < 16 and not file.mode.startswith("I") and ";16" in str(file.tile):
            raise ValueError(f"Pillow drops the low bits of {path}. Pass 8-bit pixels to run_image.")
        deep = file.mode.startswith("I")  # Pillow would clip 16-bit grey at 255
        image = Image.fromarray(narrowed(np.asarray(file), bit_depth)) if deep else file
        rgb = np.asarray(image.convert("RGB"))
        try:  # Pillow turns a TIFF by itself
            turn = 1 if file.format == "TIFF" else file.getexif().get(0x0112)
        except Exception:  # damaged EXIF data, which raise errors of many kinds
            turn = 1
    rgb = rgb.swapaxes(0, 1) if turn in (5, 6, 7, 8) else rgb
    return rgb[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def narrowed(values: Any, bit_depth: int) -> Any:
    return (values >> bit_depth - 8).clip(0, 255).astype(np.uint8)


def read_frames(path: str, specs: List[Table]) -> List[Table]:
    """An .npy or .npz holds one frame, or a stack of them on a first axis."""
    stored, names = np.load(path), [spec["name"] for spec in specs]
    arrays = {names[0]: stored} if isinstance(stored, np.ndarray) else dict(stored)
    if len(arrays) == len(names) == 1:
        arrays = dict(zip(names, arrays.values()))
    if not arrays.keys() >= set(names):
        raise ValueError(f"{path} needs an array for each of: {', '.join(names)}.")
    stacks = [
        array if array.size != np.prod(spec["shape"]) else [array]
        for spec, array in zip(specs, map(arrays.__getitem__, names))
    ]
    if len({len(stack) for stack in stacks}) > 1 or not len(stacks[0]):
        raise ValueError(f"{path} needs equally many frames for each input, and at least one.")
    return [dict(zip(names, frame)) for frame in zip(*stacks)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the model in this folder.")
    parser.add_argument("input", help="an image, or an .npy or .npz in the units of your own model")
    parser.add_argument("--cpu", action="store_true", help="run the simulation, without the accelerator")
    parser.add_argument("-o", "--output", metavar="NPZ", help="save each output, frames on a first axis")
    arguments = parser.parse_args()
    model = Model(cpu=arguments.cpu)
    if arguments.input.lower().endswith((".npy", ".npz")):
        results = [model.run(frame) for frame in read_frames(arguments.input, model.manifest["inputs"])]
    else:
        bit_depth = model.manifest["preprocess"].get("bit_depth") or 16
        results = [model.run_image(read_image(arguments.input, bit_depth))]
    print(f"Ran {len(results)} frame(s) {'in simulation, on the CPU' if model.cpu else 'with TIDL'}.")
    for number, outputs in enumerate(results):
        for name, array in outputs.items():
            span = f", from {array.min():.4g} to {array.max():.4g}" if array.size else ""
            print(f"frame {number}, {name}: {array.dtype} {list(array.shape)}{span}")
    if arguments.output:
        save(
            arguments.output, {name: np.stack([outputs[name] for outputs in results]) for name in results[0]}
        )


def save(path: str, arrays: Table) -> None:
    """As numpy.savez, which would mistake an output named `file` for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # onnxruntime's errors have no narrower base
        sys.exit(f"Error: {error}")
