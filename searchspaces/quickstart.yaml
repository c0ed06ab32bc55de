# What a beam gains on the toy corpus, for a tagger that cannot see ahead.
model: simplified
strategy: [continue, reset]
beam_size: [1, 2, 4]
epochs: 4
hidden_dim: 64
seed: [0, 1]
