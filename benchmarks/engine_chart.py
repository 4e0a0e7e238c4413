"""Draws the engines' costs."""

from pathlib import Path

NAMES = {
    "graphagent": "GraphAgent",
    "pocketflow": "PocketFlow",
    "burr": "Burr",
    "pydantic_graph": "pydantic-graph",
    "langgraph": "LangGraph",
}
TRACING = {"": "", "journal": " + Journal", "sdk": " + SDK spans", "native": " + its own tracing"}
COLOURS = {"GraphAgent, traced": "#2563eb", "Peer, untraced": "#b6bdc8", "Peer, traced": "#55606f"}


def draw(results: dict[str, dict[str, float]], path: Path) -> None:
    """``results`` holds CPU µs per node, by case and then by "engine tracing"."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    first = next(iter(results.values()))
    labels = sorted(first, key=first.__getitem__, reverse=True)
    ours, untraced, traced = COLOURS.values()
    names, colours = [], []
    for engine, _, tracing in (label.partition(" ") for label in labels):
        names.append(NAMES[engine] + TRACING[tracing])
        colours.append(ours if engine == "graphagent" else traced if tracing else untraced)

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, sharey=True)
    for axes, (case, costs) in zip(panels, results.items(), strict=True):
        values = [costs[label] for label in labels]
        # Dots, since on a logarithmic axis a bar's length means nothing.
        axes.scatter(values, names, c=colours, s=55, zorder=2)
        for name, value in zip(names, values, strict=True):
            text = f"{value:.1f}" if value < 10 else f"{value:.0f}"
            axes.annotate(text, (value, name), (7, -3), textcoords="offset points", fontsize=9)
        axes.set(title=case, xscale="log", xlim=(1, 8000))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(color="#e8ebef")
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
    figure.supxlabel("CPU µs per no-op node (logarithmic; less is better)", fontsize=10)
    keys = [Line2D([], [], marker="o", ls="", color=c, label=text) for text, c in COLOURS.items()]
    figure.legend(handles=keys, loc="outside upper right", ncols=3, frameon=False)
    with rc_context({"svg.hashsalt": "graphagent"}):
        figure.savefig(path, metadata={"Date": None})
