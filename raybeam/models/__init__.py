"""The models: the two taggers of the 2020 paper, a Transformer, and parsers."""
