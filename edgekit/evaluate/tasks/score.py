"""How well a model does its job. The fields are the keys of `task` in JSON."""

from dataclasses import dataclass

Share = float  # from 0 to 1; NaN where there was nothing to score
Interval = tuple[float, float]  # 95%, from resampling the frames


@dataclass(frozen=True, kw_only=True)
class MetricScore:
    name: str  # as gates take it: top1, top5, miou, map, map50, map75
    title: str
    float: Share  # 1 without labels
    quantized: Share
    drop: Share  # float - quantized
    float_interval: Interval
    quantized_interval: Interval
    drop_interval: Interval


@dataclass(frozen=True, kw_only=True)
class ClassScore:
    name: str
    float: Share
    quantized: Share
    drop: Share


@dataclass(frozen=True, kw_only=True)
class Gate:
    kind: str  # min or max_drop
    metric: str
    limit: float
    value: float
    passed: bool
    decided: bool  # the whole interval lies on one side of the limit


@dataclass(frozen=True, kw_only=True)
class TaskScore:
    name: str  # classify, segment or detect
    metric: str  # the main one, which is metrics[0]
    float: Share
    quantized: Share
    drop: Share
    labelled: bool  # if not, the float model's answers are the truth
    frames: int  # that were scored
    frames_without_labels: int
    labels_without_frames: int
    enough_frames: bool
    metrics: tuple[MetricScore, ...]
    per_class: tuple[ClassScore, ...]  # the main metric, for the classes that occur
    gates: tuple[Gate, ...]
    notes: tuple[str, ...]  # how outputs and labels were read
    failures: tuple[str, ...]
    warnings: tuple[str, ...]
