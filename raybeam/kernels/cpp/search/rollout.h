// Beam-aware training and decoding for a model's share of a batch. These mirror search/rollout.py
// and search/decoding.py. Sentences move in lockstep, so that a step is one product for all of
// them, and a sentence that has ended costs nothing more.
#pragma once

#include "losses.h"
#include "strategies.h"
#include "tasks.h"

namespace raybeam {

struct Search {
  const char* task;
  Matrix rules;
  Int beam_size;
  bool accumulate_scores, log_softmax;
};

// Run every sentence's beam. At each step, `choose(neighbours, hypothesis, last)` gets the number
// of the beam's first hypothesis and whether this is its last step, and returns the next beam.
template <class Choose>
void run_beams(Model& model, const Batch& batch, const Search& search, Choose choose) {
  const std::unique_ptr<Task> task = kTasks.at(search.task)(model, batch, search.rules);
  std::vector<Nodes> beams(model.hypotheses.size(), {Node{-1, -1, 0, 0}});
  for (Int step = 0, running = length(beams); running > 0; ++step) {
    const Matrix all_outputs = model.score();
    for (Int s = 0, row = 0; s < length(beams); ++s) {
      if (beams[s].empty()) continue;
      const Int hypothesis = model.first_hypothesis() + row;
      const Matrix outputs = all_outputs.row_range(row, length(beams[s]));
      const Matrix costs = task->costs(hypothesis, outputs);
      row += outputs.rows;
      for (Int i = 0; search.log_softmax && i < outputs.rows; ++i) {
        log_softmax(outputs[i], outputs.columns);
      }
      const bool last = step + 1 == task->steps(model.inputs.words(s));
      const Neighbours n(beams[s], outputs, costs, search.beam_size, last,
                         search.accumulate_scores);
      beams[s] = choose(n, hypothesis, last);
      if (last) beams[s].clear();
      if (beams[s].empty()) --running;
      for (const Node& node : beams[s]) model.extend(hypothesis + node.parent, node.move);
    }
    if (running > 0) model.advance();
  }
}

struct Training {
  const char *strategy, *loss;
  bool update_always;
};

// At each step: score the neighbours, charge the loss, then move as the strategy says.
// `totals` is [sentences, 3]: the loss, the steps and the cost increases.
inline void rollout(Model& model, const Batch& batch, const Search& search,
                    const Training& training, Matrix totals) {
  const Strategy strategy = kStrategies.at(training.strategy);
  const Loss loss = kLosses.at(training.loss);
  ScoreGradient d(model, search.accumulate_scores);
  Buffer sums;  // apart from `totals`, whose cache lines other threads write too
  sums.reset(length(model.hypotheses), 3).fill(0);
  run_beams(model, batch, search, [&](const Neighbours& n, Int hypothesis, bool) {
    float* sum = sums[model.hypotheses[hypothesis].sentence];
    if (training.update_always || n.cost_increase(n.w)) sum[0] += loss(n, d.for_beam(hypothesis));
    sum[1] += 1, sum[2] += n.cost_increase(n.k);
    return strategy(n);
  });
  d.finish();
  for (Int s = 0; s < sums.rows; ++s) totals.set_row(model.sentences[s], sums[s]);
}

// Keep top(1..k) at each step, and write the best complete outputs: their `scores`, [sentences, n],
// and `moves`, [sentences, n, steps]. What does not exist is left as it is. A sentence that has met
// NaN or infinity scores NaN.
inline void decode(Model& model, const Batch& batch, const Search& search, Matrix scores,
                   Int* moves, Int steps) {
  std::vector<bool> is_spoiled(batch.sentences);
  run_beams(model, batch, search, [&](const Neighbours& n, Int hypothesis, bool last) {
    const Int s = model.sentences[hypothesis];
    Nodes next = n.top_k();
    if (!(next[0].score < kInfinity)) is_spoiled[s] = true;
    for (Int i = 0; last && i < std::min(scores.columns, length(next)); ++i) {
      scores[s][i] = is_spoiled[s] ? NAN : next[i].score;
      Int* output = moves + (s * scores.columns + i) * steps;
      const Hypothesis* at = &model.hypotheses[hypothesis + next[i].parent];
      output[checked(at->step, steps)] = next[i].move;
      for (; at->step > 0; at = &model.hypotheses[at->parent]) output[at->step - 1] = at->move;
    }
    return next;
  });
}

}  // namespace raybeam
