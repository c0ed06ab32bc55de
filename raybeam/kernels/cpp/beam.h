// One sentence's beam and its neighbours, under Hamming cost. This mirrors search/beam.py, but a
// beam has no empty slots: with fewer than k nodes, it is shorter.
#pragma once

#include <optional>

#include "elementwise.h"
#include "matrix.h"

namespace raybeam {

struct Node {
  Int parent;  // its slot in the beam before
  Int label;
  float score, cost;

  bool is(const Node& other) const { return parent == other.parent && label == other.label; }
};

using Nodes = std::vector<Node>;

inline Nodes first(Nodes nodes, Int n) {
  if (length(nodes) > n) nodes.resize(n);
  return nodes;
}

inline float least_cost(const Nodes& nodes, Int n) {
  float least = kInfinity;
  for (Int i = 0; i < std::min(n, length(nodes)); ++i) least = std::min(least, nodes[i].cost);
  return least;
}

// All children of all nodes of a beam.
class Neighbours {
 public:
  const Nodes& beam;
  const Matrix outputs;  // [beam, labels]
  const Int k, w;        // w is k, but 1 at a sentence's last step

  // A negative `gold` is a label that cannot be chosen.
  Neighbours(const Nodes& nodes, Matrix raw, Int gold, Int beam_size, bool last, bool accumulate)
      : beam(nodes),
        outputs(raw),
        k(beam_size),
        w(last ? 1 : beam_size),
        gold_(gold),
        accumulate_(accumulate) {
    rank();
  }

  // What a parent's children add to their raw outputs.
  float inherited(Int parent) const { return accumulate_ ? beam[parent].score : 0; }

  Node at(Int parent, Int label) const {
    const float cost = beam[parent].cost + (label == gold_ ? 0 : 1);
    return {parent, label, inherited(parent) + outputs[parent][label], cost};
  }

  // g, the cheapest neighbour. Ties go to the first parent.
  Node target() const {
    auto cheapest = std::min_element(beam.begin(), beam.end(), costs_less);
    return at(cheapest - beam.begin(), std::max<Int>(gold_, 0));
  }

  Nodes top_k() const { return first(ranked_, k); }

  // The neighbour with the j-th highest score, for j from 1 to k + 1.
  std::optional<Node> top(Int j) const {
    return j <= length(ranked_) ? std::optional(ranked_[j - 1]) : std::nullopt;
  }

  // top(j) with g left out.
  std::optional<Node> rival(Int j) const {
    const Node g = target();
    for (Int i = 0; i < std::min(j, length(ranked_)); ++i) {
      if (ranked_[i].is(g)) return top(j + 1);
    }
    return top(j);
  }

  // The n cheapest, cheapest first. Ties go to the first parent, then to the lower label.
  Nodes cheapest(Int n) const {
    Nodes nodes;
    // Each pass takes the neighbours of one cost in that order. Costs are whole numbers.
    const Int count = std::min(n, outputs.rows * outputs.columns);
    for (float cost = target().cost; length(nodes) < count; ++cost) {
      for (Int parent = 0; parent < length(beam) && length(nodes) < count; ++parent) {
        if (beam[parent].cost == cost && gold_ >= 0) nodes.push_back(at(parent, gold_));
        if (beam[parent].cost + 1 != cost) continue;
        for (Int label = 0; label < outputs.columns && length(nodes) < count; ++label) {
          if (label != gold_) nodes.push_back(at(parent, label));
        }
      }
    }
    return nodes;
  }

  // Whether the cheapest of top(1..n) costs more than the beam's cheapest node.
  bool cost_increase(Int n) const { return least_cost(ranked_, n) > least_cost(beam, k); }

 private:
  static bool costs_less(const Node& a, const Node& b) { return a.cost < b.cost; }

  // A NaN ranks first, as in torch.topk. Ties go to the first parent, then to the lower label.
  static float rank_of(const Node& node) { return std::isnan(node.score) ? kInfinity : node.score; }
  static bool ranks_before(const Node& a, const Node& b) {
    if (rank_of(a) != rank_of(b)) return rank_of(a) > rank_of(b);
    return a.parent != b.parent ? a.parent < b.parent : a.label < b.label;
  }

  // Find top(1..k+1) with a heap. A vector of scores is skipped if none beats the heap's worst.
  void rank() {
    const Int labels = outputs.columns;
    for (Int parent = 0; parent < length(beam); ++parent) {
      const float *row = outputs[parent], base = inherited(parent);
      for (Int i = 0; i < labels; i += kLanes) {
        const Vector scores = base + load(row + i, labels - i, -kInfinity);
        if (length(ranked_) > k && all(scores <= ranked_.front().score)) continue;
        for (Int label = i; label < std::min(i + kLanes, labels); ++label) offer(at(parent, label));
      }
    }
    std::sort_heap(ranked_.begin(), ranked_.end(), ranks_before);
  }

  void offer(const Node& node) {
    if (length(ranked_) > k) {
      if (!ranks_before(node, ranked_.front())) return;
      std::pop_heap(ranked_.begin(), ranked_.end(), ranks_before);
      ranked_.pop_back();
    }
    ranked_.push_back(node);
    std::push_heap(ranked_.begin(), ranked_.end(), ranks_before);
  }

  const Int gold_;
  const bool accumulate_;
  Nodes ranked_;  // top(1..k+1)
};

}  // namespace raybeam
