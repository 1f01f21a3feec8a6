"""Draws the figures that `./dev bench` has saved, into the same folder."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter
from results import Results

_BOUND_STYLES = {
    "compute": {"color": "tab:red", "marker": "^"},
    "memory": {"color": "tab:blue", "marker": "o"},
    "overhead": {"color": "tab:green", "marker": "s"},
}
_LABEL_DECADES = (0.3, 0.05)  # The width and height of a number in the roofline, roughly.
_TRANSPORTS = {"lane": "On the lane", "stream": "Over gRPC"}


def draw(results: Results, folder: Path) -> list[Path]:
    """Leaves out, and removes, the pictures for which the run has no figures."""
    drawn = []
    for name, picture in {"roofline": _roofline, "ratios": _ratios, "latency": _latency}.items():
        path = folder / f"{name}.png"
        path.unlink(missing_ok=True)
        if figure := picture(results):
            figure.savefig(path, dpi=110, bbox_inches="tight")
            drawn.append(path)
    return drawn


def _roofline(results: Results) -> Figure | None:
    ceilings, kernels = results.ceilings, results.kernels()
    if not ceilings or not kernels:
        return None
    figure = Figure((14, max(6, 0.2 * len(kernels))), layout="constrained")
    axes, shares = figure.subplots(1, 2, width_ratios=(2, 1))
    figure.suptitle(f"Kernels against the ceilings of {results.hardware}")

    intensities = [work.flops / work.bytes for _, work in kernels]
    ridge = ceilings.flops_per_second / ceilings.bytes_per_second
    corners = np.array([min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2])
    memory, compute = EngFormatter("B/s", places=1), EngFormatter("FLOP/s", places=1)
    roof = f"{memory(ceilings.bytes_per_second)}, {compute(ceilings.flops_per_second)}"
    heights = np.minimum(corners, ridge) * ceilings.bytes_per_second
    axes.loglog(corners, heights, color="black", label=roof)
    if float8 := ceilings.float8_flops_per_second:
        ends = np.array([ridge, float8 / ceilings.bytes_per_second, corners[-1]])
        heights = np.minimum(ends * ceilings.bytes_per_second, float8)
        axes.loglog(ends, heights, "k--", label=f"{compute(float8)} in float8")
    for bound, style in _BOUND_STYLES.items():
        axes.plot([], [], linestyle="", label=f"bound by {bound}", **style)
    labelled: list[np.ndarray] = []
    for number, (_, work) in enumerate(kernels, 1):
        style = _BOUND_STYLES[ceilings.bound(work)]
        point = intensities[number - 1], work.flops / work.seconds
        axes.scatter(*point, **style)
        # In a crowd only the first gets its number. The bars name them all.
        if all(np.any(np.abs(np.log10(point) - other) > _LABEL_DECADES) for other in labelled):
            labelled.append(np.log10(point))
            axes.annotate(number, point, (5, -3), textcoords="offset points", fontsize=7)
        bar = shares.barh(number, 100 * ceilings.share(work), color=style["color"])
        shares.bar_label(bar, fmt="%.0f%%", padding=2, fontsize=8)
    axes.set(xlabel="FLOPs a byte", ylabel="FLOP/s")
    axes.yaxis.set_major_formatter(EngFormatter())
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    labels = [f"{name} ({number})" for number, (name, _) in enumerate(kernels, 1)]
    shares.set_yticks(range(1, len(kernels) + 1), labels, fontsize=8)
    shares.set(xlabel="% of the speed that its bound allows", ylim=(len(kernels) + 0.6, 0.4))
    shares.axvline(100, color="black", linewidth=1)
    shares.margins(x=0.15)
    return figure


def _ratios(results: Results) -> Figure | None:
    rows = [
        (part, row)
        for part, rows in results.parts.items()
        for row in rows
        # A p99 beside its own p50 has no peer, and a cost of nothing has no ratio.
        if row.peer_name != "its p50" and row.ours > 0
    ]
    if not rows:
        return None
    figure = Figure((12, 1.5 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    figure.suptitle(f"Sidewarp beside its peers and limits, on {results.hardware}")
    advantages = np.array([row.advantage for _, row in rows])
    colors = np.where(advantages >= 1, "tab:blue", "tab:orange")
    bars = axes.barh(range(len(rows)), advantages - 1, left=1, color=colors)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in advantages], padding=2, fontsize=8)
    labels = [f"{part}: {row.case} / {row.peer_name}" for part, row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}" if x >= 1 else f"1/{1 / x:g}")
    axes.set(xlabel="How many times better Sidewarp is", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(min(0.5, advantages.min() / 1.5), max(2, advantages.max() * 1.5))
    axes.axvline(1, color="black", linewidth=1)
    return figure


def _latency(results: Results) -> Figure | None:
    if not results.curves:
        return None
    figure = Figure((12, 5), layout="constrained")
    figure.suptitle(f"The small lookup against offered load, on {results.hardware}")
    panels = dict(zip(_TRANSPORTS, figure.subplots(1, 2, sharey=True), strict=True))
    for curve in results.curves:
        points = [point for point in curve.points if point["calls"]]
        offered = [point["offered_per_second"] for point in points]
        name, color = ("fused", "tab:blue") if curve.fused else ("unfused", "tab:orange")
        for quantile, line in {"p50": "o-", "p99": ".--"}.items():
            seconds = [point[f"{quantile}_us"] / 1e6 for point in points]
            label = f"{name}, {quantile}"
            panels[curve.transport].loglog(offered, seconds, line, color=color, label=label)
    for transport, axes in panels.items():
        axes.set(title=_TRANSPORTS[transport], xlabel="Calls offered a second")
        axes.xaxis.set_major_formatter(EngFormatter())
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(EngFormatter("s"))
        axes.grid(which="both", alpha=0.3)
        axes.legend()
    panels["lane"].set_ylabel("From when a call was due to its result")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    saved = parser.parse_args().json
    print(*draw(Results.load(saved), saved.parent), sep="\n")
