# Does attention need accumulated scores? Section 4.6 of Negrinho, Gormley and Gordon (2020) guesses
# that it might not.
model: [simplified, transformer]
accumulate_scores: [false, true]
hidden_dim: 128
epochs: 8
seed: [0, 1, 2]
