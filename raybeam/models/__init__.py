"""The models: the paper's two taggers, a Transformer, two parsers and an encoder-decoder."""
