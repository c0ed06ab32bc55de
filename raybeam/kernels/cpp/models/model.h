// What the search needs of a model. Each thread has one, for its share of a batch's sentences.
//
// Hypotheses form a forest. The share's sentence s starts as hypothesis s, and each step's
// hypotheses are numbered after those of the step before.
#pragma once

#include "inputs.h"

namespace raybeam {

struct Hypothesis {
  Int sentence;  // within the share
  Int step;      // how many moves it has made
  Int parent, move;
};

class Model {
 public:
  Inputs inputs;
  std::vector<Hypothesis> hypotheses;
  Ids sentences;  // by hypothesis, as the batch numbers them
  const Int moves;

  Model(Weights& weights, Int outputs) : inputs(weights), moves(outputs) {}
  virtual ~Model() = default;

  // Each sentence then has one hypothesis, the empty output.
  void start(const Batch& batch, const Ids& share) {
    inputs.read(batch, share);
    training_ = batch.mode.training, sentences = share, first_ = 0, end_ = length(share);
    hypotheses.clear();
    for (Int s = 0; s < end_; ++s) hypotheses.push_back({s, 0, -1, -1});
    d_outputs_.reset(moves), d_entries_.clear();
    read();
  }

  Int first_hypothesis() const { return first_; }  // of the latest step

  // The raw outputs for the latest step's hypotheses: [hypotheses, moves].
  Matrix score() {
    score(first_, outputs_.reset(end_ - first_, moves));
    return outputs_;
  }

  // Add a hypothesis to the next step.
  void extend(Int parent, Int move) {
    const Hypothesis before = hypotheses[parent];
    hypotheses.push_back({before.sentence, before.step + 1, parent, checked(move, moves)});
    sentences.push_back(sentences[parent]);
  }

  // Go on to that step.
  void advance() {
    first_ = end_, end_ = length(hypotheses);
    take_moves(first_);
  }

  // The gradient of a hypothesis's outputs, for losses that touch all of them, or a few.
  float* output_gradient(Int hypothesis) { return d_outputs_[hypothesis]; }
  void add_output_gradient(Int hypothesis, Int move, float d) {
    if (d_outputs_.has(hypothesis)) {
      d_outputs_[hypothesis][move] += d;
    } else if (d != 0) {
      d_entries_.push_back({hypothesis, move, d});
    }
  }

  // Backpropagate those gradients to every weight.
  void backward() {
    backward_outputs();
    inputs.backward();
  }

 protected:
  // Compute from the inputs what a sentence's hypotheses share.
  virtual void read() = 0;
  // For the hypotheses from `first` on, fill the outputs, or compute the states.
  virtual void score(Int first, Matrix outputs) = 0;
  virtual void take_moves(Int first) = 0;
  // From d_outputs_ and d_entries_ to inputs.dx.
  virtual void backward_outputs() = 0;

  bool training_ = false;
  SparseRows d_outputs_;  // by hypothesis
  Entries d_entries_;     // by hypothesis and move

 private:
  Int first_ = 0, end_ = 0;
  Buffer outputs_;
};

inline void apply_relu(Matrix y) {
  for (Int r = 0; r < y.rows; ++r) {
    float* row = y[r];
    for (Int j = 0; j < y.columns; ++j) row[j] = relu(row[j]);
  }
}

// Turn the gradient after a ReLU into that before it, given the ReLU's output.
inline void relu_backward(Matrix y, SparseRows& dy) {
  for (Int id : dy.ids()) {
    const float* row = y[id];
    float* d = dy[id];
    for (Int j = 0; j < y.columns; ++j) d[j] = row[j] <= 0 ? 0 : d[j];
  }
}

// The last layer of `main` and of the parsers: W relu(inner) + b, for each hypothesis.
class OutputLayer {
 public:
  OutputLayer(Weights& weights, const std::string& name)
      : weight_(weights.layer(name + ".weight")), bias_(weights[name + ".bias"]) {}

  // Rows to fill for a step's hypotheses. Decoding keeps no earlier ones.
  Matrix next_inner(Int rows, bool keep_earlier) {
    return keep_earlier ? inner_.append(rows) : inner_.reset(rows, weight_.inputs());
  }

  void forward(Matrix inner, Matrix outputs) {
    apply_relu(inner);
    weight_.forward(inner, bias_.as_bias(outputs));
  }

  // Return the gradient of the inner rows.
  const SparseRows& backward(const Ids& sentences, const SparseRows& dy, const Entries& entries) {
    d_inner_.reset(inner_.columns);
    bias_.backward_as_bias(sentences, dy, entries);
    weight_.backward(inner_, sentences, dy, d_inner_);
    weight_.backward(inner_, sentences, entries, d_inner_);
    relu_backward(inner_, d_inner_);
    return d_inner_;
  }

 private:
  Weight &weight_, &bias_;
  Buffer inner_;
  SparseRows d_inner_;
};

}  // namespace raybeam
