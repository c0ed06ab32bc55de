// How the beam moves during training. This mirrors search/strategies.py. An empty beam ends the
// sentence.
#pragma once

#include <map>
#include <string>

#include "beam.h"

namespace raybeam {

// top(1..k), always.
inline Nodes continue_(const Neighbours& n) { return n.top_k(); }

// top(1..k); a cost increase ends the sentence.
inline Nodes stop(const Neighbours& n) { return n.cost_increase(n.k) ? Nodes{} : n.top_k(); }

// top(1..k); on a cost increase, g alone, with its score.
inline Nodes reset(const Neighbours& n) {
  return n.cost_increase(n.k) ? Nodes{n.target()} : n.top_k();
}

// top(1..k); on a cost increase, top(1..k-1) and then g.
inline Nodes reset_multiple(const Neighbours& n) {
  if (!n.cost_increase(n.k)) return n.top_k();
  Nodes nodes = first(n.top_k(), n.k - 1);
  nodes.push_back(n.target());
  return nodes;
}

// The k cheapest neighbours, cheapest first.
inline Nodes oracle(const Neighbours& n) { return n.cheapest(n.k); }

using Strategy = Nodes (*)(const Neighbours&);

inline const std::map<std::string, Strategy> kStrategies = {
    {"continue", continue_},             //
    {"stop", stop},                      //
    {"reset", reset},                    //
    {"reset_multiple", reset_multiple},  //
    {"oracle", oracle},
};

}  // namespace raybeam
