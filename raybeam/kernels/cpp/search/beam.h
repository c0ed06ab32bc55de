// One sentence's beam and its neighbours. This mirrors search/beam.py, but a beam has no
// empty slots: with fewer than k nodes, it is shorter.
#pragma once

#include <optional>

#include "../math/elementwise.h"
#include "../math/matrix.h"

namespace raybeam {

struct Node {
  Int parent;  // its slot in the beam before
  Int move;
  float score, cost;

  bool is(const Node& other) const { return parent == other.parent && move == other.move; }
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
  const Matrix outputs, costs;  // [beam, moves]; an illegal move costs infinity
  const Int k, w;               // w is k, but 1 at a sentence's last step

  Neighbours(const Nodes& nodes, Matrix raw, Matrix move_costs, Int beam_size, bool last,
             bool accumulate)
      : beam(nodes),
        outputs(raw),
        costs(move_costs),
        k(beam_size),
        w(last ? 1 : beam_size),
        accumulate_(accumulate) {
    rank();
  }

  // What a parent's children add to their raw outputs.
  float inherited(Int parent) const { return accumulate_ ? beam[parent].score : 0; }

  Node at(Int parent, Int move) const {
    const float cost = beam[parent].cost + costs[parent][move];
    return {parent, move, inherited(parent) + outputs[parent][move], cost};
  }

  // g, the cheapest neighbour. Ties go to the first parent, then move.
  Node target() const {
    for (Int parent = 0; !has_target_ && parent < length(beam); ++parent) {
      if (beam[parent].cost >= target_.cost) continue;
      const float *row = costs[parent], least = smallest(row, costs.columns);
      if (beam[parent].cost + least >= target_.cost) continue;
      target_ = at(parent, std::find(row, row + costs.columns, least) - row);
    }
    has_target_ = true;
    return target_;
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

  // The n cheapest, cheapest first. Ties go to the first parent, then to the lower move.
  Nodes cheapest(Int n) const {
    if (n == 1) return {target()};
    Nodes nodes;
    float limit = kInfinity;  // which a neighbour must stay below
    for (Int parent = 0; parent < length(beam); ++parent) {
      for (Int move = 0; move < costs.columns && beam[parent].cost < limit; ++move) {
        if (beam[parent].cost + costs[parent][move] >= limit) continue;
        const Node node = at(parent, move);
        nodes.insert(std::upper_bound(nodes.begin(), nodes.end(), node, costs_less), node);
        if (length(nodes) >= n) nodes.resize(n), limit = nodes.back().cost;
      }
    }
    return nodes;
  }

  // Whether the cheapest of top(1..n) costs more than the beam's cheapest node.
  bool cost_increase(Int n) const { return least_cost(ranked_, n) > least_cost(beam, k); }

 private:
  static bool costs_less(const Node& a, const Node& b) { return a.cost < b.cost; }

  // A NaN ranks first, as in torch.topk. Ties go to the first parent, then to the lower move.
  static float rank_of(const Node& node) { return std::isnan(node.score) ? kInfinity : node.score; }
  static bool ranks_before(const Node& a, const Node& b) {
    if (rank_of(a) != rank_of(b)) return rank_of(a) > rank_of(b);
    return a.parent != b.parent ? a.parent < b.parent : a.move < b.move;
  }

  // Find top(1..k+1) with a heap. A vector of scores is skipped if none beats the heap's worst.
  void rank() {
    const Int moves = outputs.columns;
    ranked_.reserve(std::min(k + 1, moves * length(beam)));
    for (Int parent = 0; parent < length(beam); ++parent) {
      const float *row = outputs[parent], base = inherited(parent);
      for (Int i = 0; i < moves; i += kLanes) {
        const Vector scores = base + load(row + i, moves - i, -kInfinity);
        if (length(ranked_) > k && all(scores <= ranked_.front().score)) continue;
        for (Int move = i; move < std::min(i + kLanes, moves); ++move) offer(at(parent, move));
      }
    }
    std::sort_heap(ranked_.begin(), ranked_.end(), ranks_before);
  }

  void offer(const Node& node) {
    if (node.cost == kInfinity) return;
    if (length(ranked_) > k) {
      if (!ranks_before(node, ranked_.front())) return;
      std::pop_heap(ranked_.begin(), ranked_.end(), ranks_before);
      ranked_.pop_back();
    }
    ranked_.push_back(node);
    std::push_heap(ranked_.begin(), ranked_.end(), ranks_before);
  }

  const bool accumulate_;
  Nodes ranked_;  // top(1..k+1)
  mutable Node target_ = {0, 0, 0, kInfinity};
  mutable bool has_target_ = false;
};

}  // namespace raybeam
