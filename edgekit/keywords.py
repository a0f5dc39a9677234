"""The keywords of the Python API, for type checkers. scripts/generate.py writes this file."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from edgekit.options import PathLike


class DemoKeywords(TypedDict, total=False):
    toolchain: PathLike | None
    toolchain_python: PathLike | None
    config: PathLike | None
    overwrite: bool | None
    accept_host_key: bool | None


class InitKeywords(TypedDict, total=False):
    config: PathLike | None


class DoctorKeywords(TypedDict, total=False):
    board: str | None
    build_image: bool | None
    sdk: str | None
    toolchain: PathLike | None
    toolchain_python: PathLike | None
    config: PathLike | None
    accept_host_key: bool | None


class InspectKeywords(TypedDict, total=False):
    sdk: str | None
    shape: Mapping[str, Sequence[int] | int] | None
    skip_rewrite: Sequence[str] | str | None
    approximate: Sequence[str] | str | None
    keep_on_arm: Sequence[str] | str | None
    min_offload: float | None
    cut: Sequence[str] | str | None
    argmax: bool | None
    meta_arch_type: int | None
    prototxt: PathLike | None
    config: PathLike | None
    weights: PathLike | None
    example_inputs: object | None


class MatchKeywords(TypedDict, total=False):
    bundle: PathLike | None
    mean: Sequence[float] | float | None
    std: Sequence[float] | float | None
    bgr: bool | None
    resize: Literal["stretch", "crop", "letterbox"] | None
    interpolation: (
        Literal["bilinear", "opencv-linear", "bicubic", "lanczos", "area", "nearest", "opencv-nearest"] | None
    )
    pad_color: Sequence[int] | int | None
    pad_position: Literal["centre", "top-left"] | None
    crop_share: float | None
    bit_depth: int | None
    config: PathLike | None


class CompileKeywords(TypedDict, total=False):
    board: str | None
    labels: PathLike | None
    mean: Sequence[float] | float | None
    std: Sequence[float] | float | None
    bgr: bool | None
    resize: Literal["stretch", "crop", "letterbox"] | None
    interpolation: (
        Literal["bilinear", "opencv-linear", "bicubic", "lanczos", "area", "nearest", "opencv-nearest"] | None
    )
    pad_color: Sequence[int] | int | None
    pad_position: Literal["centre", "top-left"] | None
    crop_share: float | None
    bit_depth: int | None
    method: Literal["static", "tidl"] | None
    sdk: str | None
    shape: Mapping[str, Sequence[int] | int] | None
    bits: Literal[8, 16] | None
    max_16bit: float | None
    min_sqnr: float | None
    max_drop: Mapping[str, float] | None
    layer_16bit: Sequence[str] | str | None
    skip_rewrite: Sequence[str] | str | None
    approximate: Sequence[str] | str | None
    keep_on_arm: Sequence[str] | str | None
    cut: Sequence[str] | str | None
    argmax: bool | None
    meta_arch_type: int | None
    prototxt: PathLike | None
    min_offload: float | None
    tidl_options: Mapping[str, object] | None
    toolchain: PathLike | None
    toolchain_python: PathLike | None
    timeout: float | None
    task: Literal["classify", "segment", "detect"] | None
    classes: PathLike | None
    task_output: Sequence[str] | str | None
    ignore_index: Sequence[int] | int | None
    layout: Literal["boxes-scores", "yolov5", "yolov8", "yolox", "rows"] | None
    box_format: Literal["xyxy", "yxyx", "xywh", "cxcywh"] | None
    confidence: float | None
    config: PathLike | None
    overwrite: bool | None
    accept_host_key: bool | None
    weights: PathLike | None
    example_inputs: object | None


class AcceptKeywords(TypedDict, total=False):
    config: PathLike | None
    overwrite: bool | None


class VerifyKeywords(TypedDict, total=False):
    bits: Literal[8, 16] | None
    config: PathLike | None


class DeployKeywords(TypedDict, total=False):
    board: str | None
    name: str | None
    rollback: bool | None
    cpu: bool | None
    config: PathLike | None
    accept_host_key: bool | None
    allow_stale: bool | None


class PackKeywords(TypedDict, total=False):
    cpu: bool | None
    config: PathLike | None
    overwrite: bool | None
    allow_stale: bool | None


class EvalKeywords(TypedDict, total=False):
    on: Literal["sim", "emulator", "board"] | None
    board: str | None
    name: str | None
    cpu: bool | None
    layers: bool | None
    html: PathLike | None
    pictures: bool | None
    timeout: float | None
    data: PathLike | None
    max_mad: float | None
    max_latency: float | None
    task: Literal["classify", "segment", "detect"] | None
    labels: PathLike | None
    classes: PathLike | None
    task_output: Sequence[str] | str | None
    min: Mapping[str, float] | None
    max_drop: Mapping[str, float] | None
    ignore_index: Sequence[int] | int | None
    layout: Literal["boxes-scores", "yolov5", "yolov8", "yolox", "rows"] | None
    box_format: Literal["xyxy", "yxyx", "xywh", "cxcywh"] | None
    confidence: float | None
    toolchain: PathLike | None
    toolchain_python: PathLike | None
    config: PathLike | None
    overwrite: bool | None
    accept_host_key: bool | None
    allow_stale: bool | None


class ConformKeywords(TypedDict, total=False):
    sdk: str | None
    toolchain: PathLike | None
    toolchain_python: PathLike | None
    config: PathLike | None
    accept_host_key: bool | None


class OptimizeKeywords(TypedDict, total=False):
    fuse: bool | None
    fp16: bool | None
    tolerance: float | None
    block_ops: Sequence[str] | str | None
    block_nodes: Sequence[str] | str | None
    fp16_io: bool | None
    loop: Mapping[str, str] | None
    timestep: str | None
    embed_preprocessing: bool | None
    data: PathLike | None
    opset: int | None
    shape: Mapping[str, Sequence[int] | int] | None
    mean: Sequence[float] | float | None
    std: Sequence[float] | float | None
    bgr: bool | None
    resize: Literal["stretch", "crop", "letterbox"] | None
    interpolation: (
        Literal["bilinear", "opencv-linear", "bicubic", "lanczos", "area", "nearest", "opencv-nearest"] | None
    )
    pad_color: Sequence[int] | int | None
    pad_position: Literal["centre", "top-left"] | None
    crop_share: float | None
    bit_depth: int | None
    config: PathLike | None
    overwrite: bool | None
    weights: PathLike | None
    example_inputs: object | None


class ProfileKeywords(TypedDict, total=False):
    data: PathLike | None
    board: str | None
    cpu: bool | None
    gemm: bool | None
    sizes: Sequence[object] | object | None
    types: Sequence[str] | str | None
    csv: PathLike | None
    xlsx: PathLike | None
    html: PathLike | None
    timeout: float | None
    runs: int | None
    warmup: int | None
    threads: int | None
    provider: Sequence[str] | str | None
    provider_options: Mapping[str, object] | None
    custom_ops: Sequence[PathLike] | PathLike | None
    optimization: Literal["all", "extended", "basic", "none"] | None
    shape: Mapping[str, Sequence[int] | int] | None
    mean: Sequence[float] | float | None
    std: Sequence[float] | float | None
    bgr: bool | None
    resize: Literal["stretch", "crop", "letterbox"] | None
    interpolation: (
        Literal["bilinear", "opencv-linear", "bicubic", "lanczos", "area", "nearest", "opencv-nearest"] | None
    )
    pad_color: Sequence[int] | int | None
    pad_position: Literal["centre", "top-left"] | None
    crop_share: float | None
    bit_depth: int | None
    config: PathLike | None
    overwrite: bool | None
    accept_host_key: bool | None
