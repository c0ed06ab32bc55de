// Where a loss leaves its gradient with respect to the neighbours' scores.
//
// A neighbour's score is its parent's score plus one raw output, so the gradient goes to both. The
// parents' parts are summed here, and passed up the tree when the search is over.
#pragma once

#include "beam.h"
#include "tagger.h"

namespace raybeam {

class ScoreGradient {
 public:
  ScoreGradient(Tagger& tagger, bool accumulate) : tagger_(tagger), accumulate_(accumulate) {}

  // The beam that is charged next. Its slot 0 is this hypothesis.
  ScoreGradient& for_beam(Int first_hypothesis) {
    first_ = first_hypothesis;
    d_scores_.resize(tagger_.hypotheses());
    return *this;
  }

  void add(const Node& neighbour, float d) {
    tagger_.add_output_gradient(first_ + neighbour.parent, neighbour.label, d);
    add_to_parent(neighbour.parent, d);
  }

  // For all of a parent's children at once: fill this row, and give its sum to `add_to_parent`.
  float* children(Int parent) { return tagger_.output_gradient(first_ + parent); }
  void add_to_parent(Int parent, float d) { d_scores_[first_ + parent] += d; }

  void finish() {
    if (!accumulate_) return;
    for (Int node = length(d_scores_) - 1; node >= 0 && tagger_.parent(node) >= 0; --node) {
      tagger_.add_output_gradient(tagger_.parent(node), tagger_.label(node), d_scores_[node]);
      d_scores_[tagger_.parent(node)] += d_scores_[node];
    }
  }

 private:
  Tagger& tagger_;
  const bool accumulate_;
  Int first_ = 0;
  std::vector<float> d_scores_;  // by hypothesis
};

}  // namespace raybeam
