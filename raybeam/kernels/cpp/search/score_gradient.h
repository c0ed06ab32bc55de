// Where a loss leaves its gradient with respect to the neighbours' scores.
//
// A neighbour's score is its parent's score plus one raw output, so the gradient goes to both. The
// parents' parts are summed here, and passed up the tree when the search is over.
#pragma once

#include "../models/model.h"
#include "beam.h"

namespace raybeam {

class ScoreGradient {
 public:
  ScoreGradient(Model& model, bool accumulate) : model_(model), accumulate_(accumulate) {}

  // The beam that is charged next. Its slot 0 is this hypothesis.
  ScoreGradient& for_beam(Int first_hypothesis) {
    first_ = first_hypothesis;
    d_scores_.resize(model_.hypotheses.size());
    return *this;
  }

  void add(const Node& neighbour, float d) {
    model_.add_output_gradient(first_ + neighbour.parent, neighbour.move, d);
    add_to_parent(neighbour.parent, d);
  }

  // For all of a parent's children at once: fill this row, and give its sum to `add_to_parent`.
  float* children(Int parent) { return model_.output_gradient(first_ + parent); }
  void add_to_parent(Int parent, float d) { d_scores_[first_ + parent] += d; }

  void finish() {
    if (!accumulate_) return;
    for (Int i = length(d_scores_) - 1; i >= 0 && model_.hypotheses[i].step > 0; --i) {
      const Hypothesis& hypothesis = model_.hypotheses[i];
      model_.add_output_gradient(hypothesis.parent, hypothesis.move, d_scores_[i]);
      d_scores_[hypothesis.parent] += d_scores_[i];
    }
  }

 private:
  Model& model_;
  const bool accumulate_;
  Int first_ = 0;
  std::vector<float> d_scores_;  // by hypothesis
};

}  // namespace raybeam
