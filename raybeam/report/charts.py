"""The style of all charts. Lines differ in marker or dash as well as in colour."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # Okabe–Ito
LINE_STYLES = [dict[str, Any](color=c, marker=m) for c, m in zip(COLOURS, "os^DvPX", strict=True)]
WIDTH_INCHES, PANEL_INCHES, LEGEND_INCHES = 7, 2.4, 0.7
STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.9",
    "lines.markersize": 4,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "text.parse_math": False,  # keeps a $ in a name from starting a formula
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
styled = matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Chart:
    """A matplotlib figure with its caption."""

    figure: Figure
    caption: str

    @styled
    def render(self, file_format: str) -> bytes:
        """Return the figure as the contents of a file, such as a `png` or a `pdf`."""
        buffer = BytesIO()
        self.figure.savefig(buffer, format=file_format, dpi=200)
        return buffer.getvalue()


def new_panels(rows: int, columns: int) -> tuple[Figure, Sequence[Sequence[Axes]]]:
    height = LEGEND_INCHES + PANEL_INCHES * rows
    figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).tolist()
