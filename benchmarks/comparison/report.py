"""The rows as a Markdown table and as a plot."""

from dataclasses import dataclass
from pathlib import Path

BASELINE = "onnxruntime defaults"
COLOURS = {"yes": "#0b6bcb", "nearly": "#e09f3e", "partly": "#e09f3e", "no": "#a5abb3"}
LEGEND = {"fits the chip": "yes", "fits in part": "partly", "does not fit": "no"}


@dataclass(frozen=True, kw_only=True)
class Row:
    case: str
    setting: str
    times: int
    fits: str
    version: str
    inputs: str  # a digest of the case, to tell when the row is out of date
    failed: bool = False
    agreement: float | None = None
    sqnr_db: float | None = None
    mad: float | None = None
    seconds: float | None = None
    peak_mb: float | None = None


def cell(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def ratio(value: float | None, base: float | None) -> str:
    return f"{value / base:.1f}x" if value and base else ""


def markdown(header: str, lines: list[list[str]]) -> str:
    names = header.split(";")
    return "\n".join(f"| {' | '.join(line)} |" for line in [names, ["---"] * len(names), *lines])


def table(rows: list[Row]) -> str:
    once = {(row.case, row.setting): row for row in rows if row.times == 1}
    results, growth = [], []
    for row in rows:
        seconds, peak = cell(row.seconds, ".1f") or "failed", cell(row.peak_mb, ".0f")
        base = once.get((row.case, BASELINE if row.times == 1 else row.setting))
        cost = [seconds, ratio(row.seconds, base and base.seconds), peak]
        if row.times == 1:
            accuracy = [cell(row.agreement, ".1f"), cell(row.sqnr_db, ".1f"), cell(row.mad, ".3g")]
            accuracy = ["failed"] * 3 if row.failed else accuracy
            results.append([row.case, row.setting, row.fits, *accuracy, *cost])
        else:
            growth.append(
                [row.case, row.setting, f"{row.times}x", *cost, ratio(row.peak_mb, base and base.peak_mb)]
            )
    header = "Model;Quantizer;Fits the chip;Agreement, %;SQNR, dB;mad;Seconds;Against baseline;Peak MB"
    parts = [markdown(header, results)] if results else []
    if growth:
        parts.append(markdown("Model;Quantizer;Frames;Seconds;Time growth;Peak MB;Memory growth", growth))
    versions = sorted({f"{row.setting.split()[0]} {row.version}" for row in rows})
    return "\n\n".join([*parts, f"Versions: {', '.join(versions)}."])


def plot(rows: list[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    cases: dict[str, list[Row]] = {}
    for row in rows:
        cases.setdefault(row.case, []).append(row)
    heights = [len(group) + 2 for group in cases.values()]
    figure = Figure(figsize=(11, 0.5 + 0.23 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(cases), 4, sharey="row", squeeze=False, height_ratios=heights)
    titles = {"agreement": "Agreement, %", "sqnr_db": "SQNR, dB", "seconds": "Seconds", "peak_mb": "Peak MB"}
    for panels, (name, group) in zip(grid, cases.items(), strict=True):
        colours = [COLOURS[row.fits.partition(":")[0]] for row in group]
        for axes, (key, title) in zip(panels, titles.items(), strict=True):
            values = [getattr(row, key) for row in group]
            bars = axes.barh([row.setting for row in group], [value or 0 for value in values], color=colours)
            style = ".0f" if key == "peak_mb" else ".1f"
            axes.bar_label(bars, [cell(value, style) or "n/a" for value in values], padding=3, fontsize=8)
            axes.set_title(title, loc="left", fontsize=10)
            axes.set_xlim(min(0, *(1.5 * (v or 0) for v in values)), 1.25 * max(1, *(v or 0 for v in values)))
            axes.set_xticks([])
            axes.tick_params(left=False, labelsize=9)
            axes.spines[:].set_visible(False)
        panels[0].invert_yaxis()
        panels[0].set_ylabel(name, fontweight="bold")
    handles = [Patch(color=COLOURS[fit], label=label) for label, fit in LEGEND.items()]
    title = "Accuracy against float, simulated on the host"
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False, title=title)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "edgekit", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
