# What does training in the beam gain over adding it at decoding, as a model sees further ahead?
recipe: fast
task: tagging
model: [simplified, main]     # main sees the whole sentence, so it is trained once
lookahead: [0, 1, 2, 4]
preset: [log_likelihood, beam_dagger]
hidden_dim: 128
epochs: 8
seed: [0, 1, 2]
