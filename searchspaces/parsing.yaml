# Four known algorithms on dependency parsing. The data must be CoNLL-U.
recipe: fast
task: parsing
preset: [log_likelihood, dagger, globally_normalized, beam_dagger]
hidden_dim: 128
epochs: 8
seed: [0, 1, 2]
