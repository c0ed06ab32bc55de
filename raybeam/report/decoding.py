"""What the best model's search loses. Decoding needs torch, so the caller supplies the figures."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raybeam.report.charts import COLOURS, LINE_STYLES, Chart, styled
from raybeam.report.summary import SweepSummary
from raybeam.report.sweep_charts import KEY_INCHES, RING, WIDTH_INCHES
from raybeam.report.tables import Entry, Table, points

MOST_BARS = 40


@dataclass(frozen=True)
class Decoding:
    """One model on dev."""

    seed: int
    beam_size: int  # of its training, and of `findings` and `fell_out`
    findings: list[str]  # sentences on its errors
    metrics: dict[int, dict[str, float]]  # by the decoding k
    fell_out: dict[int, int]  # by step, how many sentences' gold left the beam there


Decode = Callable[[str], Decoding | None]
"""From the id of a run that has its model."""


def decoding_table(sweep: SweepSummary, decoding: Decoding) -> Table:
    data = 100 * pd.DataFrame.from_dict(decoding.metrics, orient="index")
    columns = {"decoding k": [Entry(str(k)) for k in data.index]}
    for metric in data:
        columns[f"dev {sweep.name_of(str(metric))}"] = [Entry(points(x)) for x in data[metric]]
    caption = sweep.caption("The best model's dev scores in percent, by the decoding k")
    return Table.of_columns(caption, columns, 1, data.reset_index(names="decode_beam_size"))


@styled
def decoding_chart(sweep: SweepSummary, decoding: Decoding) -> Chart:
    """Draw the score against the decoding k, and below it the steps at which gold falls out."""
    rows = 1 + bool(decoding.fell_out)
    figure = Figure(figsize=(WIDTH_INCHES, rows * KEY_INCHES), layout="constrained")
    by_k, *by_step = figure.subplots(rows, squeeze=False).flat
    scores = {str(k): 100 * metrics[sweep.metric] for k, metrics in decoding.metrics.items()}
    by_k.plot([*scores], [*scores.values()], **LINE_STYLES[0])
    by_k.plot(k := str(decoding.beam_size), scores[k], **RING)
    by_k.set(
        xlabel="decoding k (the ring marks that of training)",
        ylabel=f"dev {sweep.name_of()} (%)",
        ymargin=0.15,
    )
    for panel in by_step:
        last = max(decoding.fell_out)
        width = -(-last // MOST_BARS)
        edges = [step + 0.5 for step in range(0, last + width, width)]
        steps, counts = zip(*decoding.fell_out.items(), strict=True)
        panel.hist(steps, edges, weights=counts, color=COLOURS[0], rwidth=0.85, zorder=2)
        panel.set(xlabel=f"the step at which gold falls out of a beam of {k}", ylabel="sentences")
        for axis in panel.xaxis, panel.yaxis:
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return Chart(figure, sweep.caption("What the best model's search loses on dev"))
