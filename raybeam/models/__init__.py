"""The scorers of the 2020 paper."""
