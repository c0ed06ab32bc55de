# Does training in the beam still gain over a pretrained encoder, causal or bidirectional?
recipe: fast
task: tagging
model: simplified             # so that the encoder alone decides whether later words are seen
encoder: [distilbert/distilgpt2, distilbert/distilbert-base-uncased]
freeze_encoder: true
preset: [log_likelihood, beam_dagger]
hidden_dim: 128
epochs: 8
seed: [0, 1, 2]
