# A random search of the optimizer's keys under ASHA. docs/sweeps.md describes it.
recipe: fast
model: simplified
beam_size: 2
hidden_dim: 128
epochs: 8
lr: {loguniform: [0.001, 0.1]}
batch_size: {choice: [8, 16, 32]}
weight_decay: {uniform: [0, 0.3]}
search: {samples: 24, scheduler: asha}
