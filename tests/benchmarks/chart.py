"""The headline comparison as an SVG."""

from tests.benchmarks.report import number

_PANELS = {
    "/s": "Transactions a second with 64 callers (more is better)",
    "ms": "Median milliseconds with one caller (less is better)",
}
_OURS, _OTHERS, _INK = "#2563eb", "#9ca3af", "#1f2937"


def draw(figures, path):
    """Takes the figures of the group `core`. Bars are medians, and whiskers span the rounds."""
    from matplotlib import figure, rc_context

    panels = {title: [found for found in figures if found.unit == unit] for unit, title in _PANELS.items()}
    heights = [len(bars) for bars in panels.values()]
    with rc_context({"svg.hashsalt": "tcc", "text.color": _INK, "font.size": 10}):
        canvas = figure.Figure(figsize=(8, 1 + 0.42 * sum(heights)), layout="constrained")
        for axes, (title, bars) in zip(canvas.subplots(2, height_ratios=heights), panels.items(), strict=True):
            _draw_panel(axes, title, bars)
        canvas.savefig(path, format="svg", metadata={"Date": None, "Creator": None})


def _draw_panel(axes, title, bars):
    longest = max(max(bar.samples) for bar in bars)
    for position, bar in enumerate(bars):
        axes.barh(position, bar.median, 0.7, color=_OURS if bar.name.startswith("tcc") else _OTHERS)
        axes.hlines(position, min(bar.samples), max(bar.samples), color=_INK, linewidth=1)
        axes.text(max(bar.samples) + longest / 80, position, number(bar.median), va="center")
    axes.set_yticks(range(len(bars)), [bar.name.replace(", one caller", "") for bar in bars])
    axes.set(xticks=[], xlim=(0, longest * 1.1))
    axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.invert_yaxis()
