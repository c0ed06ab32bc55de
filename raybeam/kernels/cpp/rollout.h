// Beam-aware training and decoding for a batch. These mirror search/rollout.py and
// search/decoding.py. Sentences move in lockstep, so that a step is one product for all of them,
// and a sentence that has ended costs nothing more.
#pragma once

#include "losses.h"
#include "strategies.h"

namespace raybeam {

// Run every sentence's beam. At each step, `move(sentence, step, beam, outputs, hypothesis)` gets
// the beam, its raw outputs and the number of its first hypothesis, and returns the next beam.
template <class Move>
void run_beams(Tagger& tagger, const Batch& batch, Move move) {
  std::vector<Nodes> beams(batch.sentences, {Node{-1, -1, 0, 0}});
  for (Int step = 0, running = batch.sentences; running > 0; ++step) {
    const Matrix outputs = tagger.score();
    Int row = 0;
    for (Int s = 0; s < batch.sentences; ++s) {
      const Int width = length(beams[s]), hypothesis = tagger.first_hypothesis() + row;
      if (width == 0) continue;
      beams[s] = move(s, step, beams[s], outputs.row_range(row, width), hypothesis);
      row += width;
      if (step + 1 == batch.lengths[s]) beams[s].clear();
      if (beams[s].empty()) --running;
      for (const Node& node : beams[s]) tagger.extend(hypothesis + node.parent, node.label);
    }
    if (running > 0) tagger.advance();
  }
}

struct Search {
  Int beam_size;
  const char *strategy, *loss;
  bool accumulate_scores, update_always;
};

// At each step: score the neighbours, charge the loss, then move as the strategy says.
// `totals` is [3, sentences] and starts at zero: the loss, the steps and the cost increases.
inline void rollout(Tagger& tagger, const Batch& batch, const Search& search, Matrix totals) {
  const Strategy strategy = kStrategies.at(search.strategy);
  const Loss loss = kLosses.at(search.loss);
  ScoreGradient d(tagger, search.accumulate_scores);
  run_beams(tagger, batch, [&](Int s, Int step, const Nodes& beam, Matrix outputs, Int hypothesis) {
    const Int gold = batch.labels[s * batch.steps + step];
    if (gold >= 0) checked(gold, tagger.labels());
    const bool last = step + 1 == batch.lengths[s];
    const Neighbours n(beam, outputs, gold, search.beam_size, last, search.accumulate_scores);
    if (search.update_always || n.cost_increase(n.w))
      totals[0][s] += loss(n, d.for_beam(hypothesis));
    totals[1][s] += 1;
    totals[2][s] += n.cost_increase(n.k);
    return strategy(n);
  });
  d.finish();
}

struct Decoding {
  Int beam_size;
  bool accumulate_scores, log_softmax;
};

// Keep top(1..k) at each step, and write the best complete outputs: their `scores`,
// [sentences, n], and `labels`, [sentences, n, steps]. What does not exist is left as it is.
inline void decode(Tagger& tagger, const Batch& batch, const Decoding& decoding, Matrix scores,
                   Int* labels) {
  run_beams(tagger, batch, [&](Int s, Int step, const Nodes& beam, Matrix outputs, Int hypothesis) {
    for (Int row = 0; decoding.log_softmax && row < outputs.rows; ++row) {
      log_softmax(outputs[row], outputs.columns);
    }
    const bool last = step + 1 == batch.lengths[s];
    const Nodes next =
        Neighbours(beam, outputs, -1, decoding.beam_size, last, decoding.accumulate_scores).top_k();
    for (Int i = 0; last && i < std::min(scores.columns, length(next)); ++i) {
      Int* output = labels + (s * scores.columns + i) * batch.steps;
      scores[s][i] = next[i].score, output[step] = next[i].label;
      for (Int t = step - 1, node = hypothesis + next[i].parent; t >= 0; --t) {
        output[t] = tagger.label(node), node = tagger.parent(node);
      }
    }
    return next;
  });
}

}  // namespace raybeam
