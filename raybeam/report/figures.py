"""The public figures. They are imported separately because matplotlib is slow to load."""

from raybeam.report.charts import Chart
from raybeam.report.paper.figures import accuracy_by_k, accuracy_by_time, figure4, figure5

__all__ = ["Chart", "accuracy_by_k", "accuracy_by_time", "figure4", "figure5"]
