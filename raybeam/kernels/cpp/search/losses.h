// What one beam is charged. This mirrors search/losses.py: s is a score, c a cost and g the target.
// Each function returns the loss, and adds its gradient to `d`.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "score_gradient.h"

namespace raybeam {

// weight * max(0, margin + s[other] - s[g]), and zero if there is no such neighbour.
inline float hinge(std::optional<Node> other, const Node& g, float margin, float weight,
                   ScoreGradient& d) {
  if (!other) return 0;
  const float violation = relu(margin + other->score - g.score);
  if (violation > 0) d.add(*other, weight), d.add(g, -weight);
  return weight * violation;
}

// s[top(1)] - s[g]
inline float perceptron_first(const Neighbours& n, ScoreGradient& d) {
  const Node best = *n.top(1), g = n.target();
  if (!best.is(g)) d.add(best, 1), d.add(g, -1);
  return best.score - g.score;
}

// max(0, s[top(w)] - s[g])
inline float perceptron_last(const Neighbours& n, ScoreGradient& d) {
  return hinge(n.top(n.w), n.target(), 0, 1, d);
}

// max(0, 1 + s[rival(w)] - s[g])
inline float margin_last(const Neighbours& n, ScoreGradient& d) {
  return hinge(n.rival(n.w), n.target(), 1, 1, d);
}

// (c[rival(w)] - c[g]) * margin_last
inline float cost_sensitive_margin_last(const Neighbours& n, ScoreGradient& d) {
  const std::optional<Node> rival = n.rival(n.w);
  return hinge(rival, n.target(), 1, rival ? rival->cost - n.target().cost : 0, d);
}

// -s[g] + logsumexp of s over g and top(1..k), each once
inline float log_beam(const Neighbours& n, ScoreGradient& d) {
  const Node g = n.target();
  const float top = n.top(1)->score;
  Nodes others = n.top_k();
  auto is_g = [&](const Node& node) { return node.is(g); };
  others.erase(std::remove_if(others.begin(), others.end(), is_g), others.end());
  float total = std::exp(g.score - top);
  for (const Node& node : others) total += std::exp(node.score - top);
  for (const Node& node : others) d.add(node, std::exp(node.score - top) / total);
  d.add(g, std::exp(g.score - top) / total - 1);
  return std::log(total) - (g.score - top);
}

// -s[g] + logsumexp of s over all neighbours
inline float log_neighbors(const Neighbours& n, ScoreGradient& d) {
  const Int moves = n.outputs.columns;
  const float top = n.top(1)->score;
  std::vector<float> sums;  // for each parent's children
  float total = 0;
  for (Int parent = 0; parent < length(n.beam); ++parent) {
    sums.push_back(sum_exp(n.outputs[parent], moves, n.inherited(parent), top, d.children(parent)));
    total += sums.back();
  }
  for (Int parent = 0; parent < length(n.beam); ++parent) {
    float* softmax = d.children(parent);
    for (Int move = 0; move < moves; ++move) softmax[move] *= 1 / total;
    d.add_to_parent(parent, sums[parent] / total);
  }
  d.add(n.target(), -1);
  return std::log(total) - (n.target().score - top);
}

// The largest of 0 and (c[j] - c[g]) * (1 + s[j] - s[g]), over all j but the w cheapest
inline float upper_bound(const Neighbours& n, ScoreGradient& d) {
  const Node g = n.target(), last_exempt = n.cheapest(n.w).back();
  auto order = [](const Node& node) { return std::tuple(node.cost, node.parent, node.move); };
  Node worst = g;  // whose violation is zero
  float most = 0;
  for (Int parent = 0; parent < length(n.beam); ++parent) {
    for (Int move = 0; move < n.outputs.columns; ++move) {
      const Node j = n.at(parent, move);
      const float violation = (j.cost - g.cost) * (1 + j.score - g.score);
      if (violation > most && j.cost < kInfinity && order(j) > order(last_exempt))
        worst = j, most = violation;
    }
  }
  return hinge(worst, g, 1, worst.cost - g.cost, d);
}

using Loss = float (*)(const Neighbours&, ScoreGradient&);

inline const std::map<std::string, Loss> kLosses = {
    {"perceptron_first", perceptron_first},
    {"perceptron_last", perceptron_last},
    {"margin_last", margin_last},
    {"cost_sensitive_margin_last", cost_sensitive_margin_last},
    {"log_beam", log_beam},
    {"log_neighbors", log_neighbors},
    {"upper_bound", upper_bound},
};

}  // namespace raybeam
