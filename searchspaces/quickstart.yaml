# Shows the gain from a beam on the toy corpus, for a tagger that cannot see later words.
recipe: fast
task: tagging
model: simplified
strategy: [continue, reset]
beam_size: [1, 2, 4]
epochs: 4
hidden_dim: 64
seed: [0, 1]
