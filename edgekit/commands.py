"""What each command takes: options of its own, and the keys of edgekit.toml that it overrides.

A class's docstring is its command's help.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_type_hints

from edgekit.errors import InputError
from edgekit.options import NOT_NEGATIVE, POSITIVE, Option, option, options_of, override
from edgekit.recipe import EvalSettings, Recipe, load_recipe, required

_TOOLS = ("compile.toolchain", "compile.toolchain_python")
_OFFLOAD = ("sdk", "shape", "skip_rewrite", "approximate", "keep_on_arm", "min_offload")
_HEADS = ("cut", "argmax", "meta_arch_type", "prototxt")
_TASK = ("task", "classes", "task_output", "ignore_index", "layout", "box_format", "confidence")
_OUTPUT = "-o --output"


@dataclass(frozen=True, kw_only=True)
class Command:
    ARGUMENTS: ClassVar[tuple[str, ...]] = ()  # its own options that need no flag
    POSITIONAL: ClassVar[tuple[str, ...]] = ()  # those that have a flag, and in Python need no keyword
    REQUIRED: ClassVar[tuple[str, ...]] = ()
    KEYS: ClassVar[tuple[str, ...]] = ()  # each a whole table, or TABLE.KEY

    config: Path | None = option(None, "The settings; else ./edgekit.toml.", "FILE")
    overrides: dict[str, Any] = field(default_factory=dict)  # the keys that were given

    @classmethod
    def overridden(cls) -> dict[str, tuple[str, Option]]:
        """Each key that it overrides, with that key's table."""
        tables = get_type_hints(Recipe)
        return {
            name: (table, declared)
            for table, _, key in (entry.partition(".") for entry in cls.KEYS)
            for name, declared in options_of(tables[table]).items()
            if key in ("", name)
        }

    @classmethod
    def options(cls) -> dict[str, Option]:
        own = options_of(cls)
        first = {name: own[name] for name in (*cls.ARGUMENTS, *vars(cls).get("__annotations__", ()))}
        return first | {name: declared for name, (_, declared) in cls.overridden().items()} | own

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        for name in keywords.keys() - cls.options().keys():
            raise TypeError(f"{cls.__name__.lower()}() got an unexpected keyword argument {name!r}")
        overrides = {name: keywords.pop(name) for name in cls.overridden() if keywords.get(name) is not None}
        return override(cls(overrides=overrides), **keywords)

    @cached_property
    def stored(self) -> Recipe:
        """The settings as the file has them."""
        return load_recipe(self.config)

    @cached_property
    def recipe(self) -> Recipe:
        return self.over(self.stored)

    def over(self, recipe: Recipe) -> Recipe:
        for name, value in self.overrides.items():
            table = self.overridden()[name][0]
            recipe = replace(recipe, **{table: override(getattr(recipe, table), **{name: value})})
        return recipe


@dataclass(frozen=True, kw_only=True)
class OnModel(Command):
    ARGUMENTS = ("model",)

    model: Any = option(None, "An .onnx or .pt2 file, or package.module:factory.", "MODEL")
    weights: Path | None = option(None, "For a MODEL given as package.module:factory.", "FILE")
    example_inputs: Any = option(None, "In Python: what to export a module with.")


@dataclass(frozen=True, kw_only=True)
class OnBundle(Command):
    ARGUMENTS = ("bundle",)

    bundle: Path | None = option(None, "A folder that `compile` wrote.", "BUNDLE")

    @property
    def bundle_path(self) -> Path:
        stored = self.recipe.bundle  # read even if unused, so that a faulty file is never passed over
        return required(self.bundle or stored, "bundle", "BUNDLE", "bundle")


@dataclass(frozen=True, kw_only=True)
class OnCurrentBundle(OnBundle):
    allow_stale: bool = option(False, "Go on although the model has changed since the compile.")


@dataclass(frozen=True, kw_only=True)
class OverSsh(Command):
    accept_host_key: bool = option(False, "Trust a host that known_hosts does not list yet.")


@dataclass(frozen=True, kw_only=True)
class Writing(Command):
    overwrite: bool = option(
        False, "Replace an output even if that loses something which edgekit cannot redo."
    )


@dataclass(frozen=True, kw_only=True)
class Demo(OverSsh, Writing):
    """Run the whole job on a small model, offline.

    With TI's tools, it goes up to their emulator.
    """

    ARGUMENTS = ("folder",)
    KEYS = _TOOLS

    folder: Path = option(Path("edgekit-demo"), "Where the model, its frames and its settings go.", "DIR")


@dataclass(frozen=True, kw_only=True)
class Init(Command):
    """Write a commented edgekit.toml for MODEL."""

    ARGUMENTS = REQUIRED = ("model",)

    model: Path = option(Path(), "An .onnx or .pt2 file, a checkpoint, or package.module:factory.", "MODEL")


@dataclass(frozen=True, kw_only=True)
class Doctor(OverSsh):
    """Check this machine, TI's tools and a board; list every problem with its fix."""

    KEYS = ("compile.sdk", *_TOOLS)

    board: str | None = option(None, "Also check this board.", "NAME")
    build_image: bool = option(False, "Build the Docker image if it is missing.")


@dataclass(frozen=True, kw_only=True)
class Inspect(OnModel):
    """Show what of MODEL would run on the accelerator."""

    KEYS = tuple(f"compile.{key}" for key in (*_OFFLOAD, *_HEADS))


@dataclass(frozen=True, kw_only=True)
class Match(Command):
    """Find the preprocessing that turns IMAGE into TENSOR."""

    ARGUMENTS = REQUIRED = ("image", "tensor")
    KEYS = ("preprocess",)

    image: Path = option(Path(), "A colour photograph.", "IMAGE")
    tensor: Path = option(Path(), "An .npy of what your own pipeline feeds the model for it.", "TENSOR")
    bundle: Path | None = option(None, "Check its settings, and not those of edgekit.toml.", "BUNDLE")


@dataclass(frozen=True, kw_only=True)
class Compile(OnModel, OverSsh, Writing):
    """Quantize MODEL to int8 and compile it with TIDL."""

    POSITIONAL = ("calib", "output")
    KEYS = ("preprocess", "compile", *(f"eval.{key}" for key in _TASK))

    calib: Path | None = option(None, "A folder of images, an .npy or an .npz.", "DATA")
    output: Path | None = option(None, "The folder to write.", "BUNDLE", flag=_OUTPUT)
    board: str | None = option(None, "Compile for the SDK of this board.", "NAME")
    labels: Path | None = option(None, "For --max-drop: those of the calibration frames.", "PATH")

    @property
    def task_target(self) -> EvalSettings | None:
        """The task of [eval], without its frames, labels and limits."""
        recipe, calib = self.recipe, self.calib or self.recipe.calib
        if not recipe.compile.max_drop:
            if self.labels or not self.overrides.keys().isdisjoint(_TASK):
                raise InputError(
                    "`compile` uses a task only for --max-drop.", "Add that, or leave the task out."
                )
            return None
        task = {key: getattr(recipe.eval, key) for key in _TASK}
        return EvalSettings(data=calib, labels=self.labels, max_drop=recipe.compile.max_drop, **task)


@dataclass(frozen=True, kw_only=True)
class Accept(OnBundle, Writing):
    """Use a BUNDLE although a check of `compile` failed."""


@dataclass(frozen=True, kw_only=True)
class Verify(OnBundle):
    """Check a BUNDLE, or any folder of TIDL artifacts."""

    bits: Literal[8, 16] | None = option(None, "Fail unless the weights have this width.")


@dataclass(frozen=True, kw_only=True)
class Deploy(OnCurrentBundle, OverSsh):
    """Verify BUNDLE, or a model from TI's zoo, and copy it to a board."""

    board: str | None = option(None, "A board in edgekit.toml, or an SSH host; else the only board.", "NAME")
    name: str | None = option(
        None, "Its folder on the board; else the last one, or the model's name.", "NAME"
    )
    rollback: bool = option(False, "Copy nothing, and bring back what that folder held before.")
    cpu: bool = option(False, "Deploy sim.onnx for the Arm cores; needs no compiled bundle.")


@dataclass(frozen=True, kw_only=True)
class Pack(OnCurrentBundle, Writing):
    """Verify BUNDLE and archive what a board needs of it."""

    REQUIRED = ("output",)

    output: Path = option(Path(), "A .tar.gz, .tar or .zip.", "ARCHIVE", flag=_OUTPUT)
    cpu: bool = option(False, "Pack sim.onnx for the Arm cores; needs no compiled bundle.")


@dataclass(frozen=True, kw_only=True)
class Eval(OnCurrentBundle, OverSsh, Writing):
    """Compare a BUNDLE with its float model, and find where it loses accuracy."""

    KEYS = ("eval", *_TOOLS)

    on: Literal["sim", "emulator", "board"] | None = option(None, "Else the board, once deployed.")
    board: str | None = option(None, "A board in edgekit.toml, or an SSH host.", "NAME")
    name: str | None = option(None, "The bundle's folder on the board; else as deployed.", "NAME")
    cpu: bool = option(False, "Run the simulation on the board's Arm cores.")
    layers: bool = option(False, "Show each layer's error.")
    html: Path | None = option(None, "Write a report that opens offline.", "FILE")
    pictures: bool = option(True, "Embed the worst frames in that report.", flag="--pictures/--no-pictures")
    timeout: float | None = option(None, "Replaces the board's `timeout`.", "SECONDS", limit=POSITIVE)


@dataclass(frozen=True, kw_only=True)
class Conform(OverSsh):
    """Hold edgekit's predictions against TI's tools, on small random graphs."""

    POSITIONAL = ("count", "seed", "output")
    KEYS = ("compile.sdk", *_TOOLS)

    count: int = option(100, "How many graphs to compare.", "N", limit=POSITIVE)
    seed: int = option(0, "That of the first graph.", "N", limit=NOT_NEGATIVE)
    output: Path = option(Path("conformance"), "Where graphs that disagree go.", "FOLDER", flag=_OUTPUT)


@dataclass(frozen=True, kw_only=True)
class Optimize(OnModel, Writing):
    """Prepare MODEL, or a folder of models, for the Arm cores or a GPU host.

    TIDL takes neither fp16 nor fused operators: give `compile` the original.
    An ONNX model's free sizes stay free: --shape sizes the frames that check it.
    """

    REQUIRED = ("output",)
    KEYS = ("compile.shape", "preprocess")

    output: Path = option(Path(), "An .onnx file, or a folder.", "OUT", flag=_OUTPUT)
    fuse: bool = option(False, "Make attention, LayerNorm and Gelu one node each.")
    fp16: bool = option(False, "Convert to fp16, except for nodes that need float32.")
    tolerance: float | None = option(None, "With --data: no output element may move by more.", "X")
    block_ops: tuple[str, ...] = option(
        (), "Keep this type in float32.", "TYPE", flag="--block-op", has_commas=False
    )
    block_nodes: tuple[str, ...] = option(
        (), "Keep this node in float32.", "NAME", flag="--block-node", has_commas=False
    )
    fp16_io: bool = option(False, "Make the inputs and outputs fp16 too.")
    loop: dict[str, str] = option({}, "Loop, feeding OUT back as IN.", "IN=OUT")
    timestep: str | None = option(None, "Loop over a tensor of timesteps, which go to this input.", "INPUT")
    embed_preprocessing: bool = option(False, "Take a PNG or JPEG file's bytes. Not for boards.")
    data: Path | None = option(None, "Frames for the checks; else random ones.", "DATA")
    opset: int | None = option(None, "Export a PyTorch MODEL at this opset, or fail.", "N")


@dataclass(frozen=True, kw_only=True)
class Profile(OverSsh, Writing):
    """Time each MODEL, an ONNX file or a bundle: whole, by operator type and by node."""

    ARGUMENTS = ("models",)
    KEYS = ("profile", "compile.shape", "preprocess")

    models: tuple[Path, ...] = option((), "ONNX files or bundles.", "MODEL")
    data: Path | None = option(None, "Frames; else a bundle's own, or a random one.", "DATA")
    board: str | None = option(None, "Measure there: a board in edgekit.toml, or an SSH host.", "NAME")
    cpu: bool = option(False, "Run a bundle's simulation on the board's Arm cores.")
    gemm: bool = option(False, "Time one Gemm over sizes, types and providers.")
    sizes: tuple[Any, ...] = option((), "For --gemm; else 64, 256 and 1024.", "N|MxNxK")
    types: tuple[str, ...] = option(
        (), "For --gemm: float32, float64, float16, bfloat16, float8; else all.", "TYPE"
    )
    csv: Path | None = option(None, "Write every figure as one table.", "FILE")
    xlsx: Path | None = option(None, "Write a workbook.", "FILE")
    html: Path | None = option(None, "Write a page with plots that opens offline.", "FILE")
    timeout: float | None = option(None, "Replaces the board's `timeout`.", "SECONDS", limit=POSITIVE)


COMMANDS: dict[str, type[Command]] = {
    command.__name__.lower(): command
    for command in (
        *(Demo, Init, Doctor, Inspect, Match, Compile, Accept, Verify),
        *(Deploy, Pack, Eval, Conform, Optimize, Profile),
    )
}
