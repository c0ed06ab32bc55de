# Teacher forcing against three algorithms that train on the model's own outputs. The data must be
# pairs. A run of log_likelihood also decodes the dev split with beams of 2, 4 and 8.
recipe: fast
task: seq2seq
preset: [log_likelihood, dagger, bso, beam_dagger]
hidden_dim: 128
batch_size: 64
lr: 0.007
weight_decay: 0.3
adam_beta1: 0.9
adam_eps: 1e-6
epochs: 8
seed: [0, 1, 2]
