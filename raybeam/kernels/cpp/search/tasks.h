// What each move costs, and which are legal. This mirrors tagging.py, spans.py and parsing.py in
// tasks/, whose `rules` methods name a task here, and give it a column for each label.
#pragma once

#include <map>

#include "../models/parser.h"

namespace raybeam {

class Task {
 public:
  Task(const Model& model, const Batch& batch, Matrix rules)
      : model_(model), batch_(batch), rules_(rules) {}
  virtual ~Task() = default;

  virtual Int steps(Int words) const { return words; }

  // The costs for a beam, given its first hypothesis and its outputs. An illegal move costs
  // infinity, and its output becomes -infinity.
  virtual Matrix costs(Int first, Matrix outputs) {
    costs_.reset(outputs.rows, outputs.columns);
    for (Int i = 0; i < outputs.rows; ++i) {
      float *costs = costs_[i], *row = outputs[i];
      fill_costs(first + i, costs);
      for (Int j = 0; j < outputs.columns; ++j) row[j] = costs[j] < kInfinity ? row[j] : -kInfinity;
    }
    return costs_;
  }

 protected:
  virtual void fill_costs(Int /* hypothesis */, float* /* costs */) {}

  // The gold label of a word of a hypothesis's sentence. A negative one cannot be chosen.
  Int gold(Int hypothesis, Int word, Int labels) const {
    const Int label = batch_.labels[model_.sentences[hypothesis] * batch_.steps + word];
    return label < 0 ? label : checked(label, labels);
  }

  const Model& model_;
  const Batch& batch_;
  const Matrix rules_;
  Buffer costs_;
};

// Every label is legal, and a beam's hypotheses share one row of costs.
class Tagging final : public Task {
 public:
  Tagging(const Model& model, const Batch& batch, Matrix rules) : Task(model, batch, rules) {
    costs_.reset(1, model.moves).fill(1);
  }

  Matrix costs(Int first, Matrix outputs) override {
    if (free_ >= 0) costs_[0][free_] = 1;
    free_ = gold(first, model_.hypotheses[first].step, model_.moves);
    if (free_ >= 0) costs_[0][free_] = 0;
    return {costs_.data, outputs.rows, outputs.columns, 0};
  }

 private:
  Int free_ = -1;
};

// Hamming cost over well-formed spans. The rules are an automaton, whose state 0 is outside a span.
class Spans final : public Task {
 public:
  Spans(const Model& model, const Batch& batch, Matrix rules) : Task(model, batch, rules) {
    least_.reset(length(model.inputs.input), model.moves);
    costs_.reset(1, model.moves);
    std::vector<float> rest(rules.rows - kStates);  // by state
    for (Int s = 0; s < length(model.hypotheses); ++s) {
      for (Int last = model.inputs.words(s) - 1, t = last; t >= 0; --t) {
        float* least = least_[model.inputs.first_token[s] + t];
        const Int right = as_bio(s, t);
        for (Int j = 0; j < model.moves; ++j) {
          least[j] = (j != right) + (t == last ? rules[kEnding][j] : rest[state_after(j)]);
        }
        for (Int state = 0; state < length(rest); ++state) {
          rest[state] = allowed(state, least, costs_[0]);
        }
      }
    }
  }

 private:
  // The rows of the rules. `kEnding` and each state's row are 0, or infinity where that is illegal.
  enum { kLeadsTo, kAsBeginning, kEnding, kStates };

  Int state_after(Int label) const { return label < 0 ? 0 : rules_[kLeadsTo][label]; }

  // Copy the numbers of the labels that a state allows, and return the smallest.
  float allowed(Int state, const float* from, float* to) const {
    std::copy_n(from, model_.moves, to);
    add(to, rules_[kStates + state], model_.moves);
    return smallest(to, model_.moves);
  }

  Int as_bio(Int s, Int t) const {
    const Int label = gold(s, t, model_.moves);
    const Int state = t == 0 ? 0 : state_after(gold(s, t - 1, model_.moves));
    return label < 0 || rules_[kStates + state][label] == 0 ? label : rules_[kAsBeginning][label];
  }

  void fill_costs(Int hypothesis, float* costs) override {
    const auto [s, step, parent, move] = model_.hypotheses[hypothesis];
    const float* least = least_[model_.inputs.first_token[s] + step];
    const float fewest = allowed(state_after(move), least, costs);
    for (Int j = 0; j < model_.moves; ++j) costs[j] -= fewest;
  }

  Buffer least_;  // [tokens, labels]; the fewest errors from a word on, given its label
};

// Arc-hybrid parsing. The moves are left with each relation, right with each, and then shift.
class Parsing final : public Task {
 public:
  Parsing(const Model& model, const Batch& batch, Matrix rules) : Task(model, batch, rules) {
    for (Int s = 0; batch.heads && s < length(model.hypotheses); ++s) {
      for (Int root = model.inputs.words(s), word = 0; word < root; ++word) {
        const Int head = batch.heads[model.sentences[s] * batch.steps + word];
        const Int label = gold(s, word, rules.columns);
        const bool possible = label >= 0 && rules[head == 0 ? kForRoot : kForWords][label] == 0;
        heads_.push_back(!possible ? kNoHead : head == 0 ? root : head - 1);
      }
    }
  }

  Int steps(Int words) const override { return 2 * words; }

 private:
  enum { kForRoot, kForWords };  // rows that are 0, or infinity where such an arc is illegal
  static constexpr Int kNoHead = -2;

  void fill_costs(Int hypothesis, float* costs) override {
    stacks_.follow(model_);
    const Stacks::State& state = stacks_.states[hypothesis];
    const Int s = model_.hypotheses[hypothesis].sentence, root = model_.inputs.words(s);
    const Int s0 = state.s0, s1 = stacks_.below(state).s0, b0 = state.b0, labels = rules_.columns;
    float *left = costs, *right = left + labels, &shift = right[labels];

    std::fill_n(costs, model_.moves, kInfinity);
    if (b0 < root) shift = 0;
    if (s0 != kNone && (b0 < root || s1 == kNone)) {
      std::copy_n(rules_[b0 < root ? kForWords : kForRoot], labels, left);
    }
    if (s1 != kNone) std::copy_n(rules_[kForWords], labels, right);
    if (heads_.empty() || s0 == kNone) return;

    // Popping s0 loses its dependents in the buffer, and its own arc unless that is this one.
    const Int* heads = &heads_[model_.inputs.first_token[s]];
    const Int head = heads[s0], orphans = std::count(heads + b0, heads + root, s0);
    const bool to_be_had = head == root ? s1 == kNone : head == s1 || head >= b0;
    for (Int j = 0; j < 2 * labels; ++j) costs[j] += orphans + to_be_had;
    if (to_be_had && (head == b0 || head == s1)) --(head == b0 ? left : right)[gold(s, s0, labels)];

    // Pushing b0 loses its dependents in the stack, and a head below s0, or the root.
    if (b0 == root) return;
    shift += heads[b0] == root;
    for (const Stacks::State* in = &state; in->s0 != kNone; in = &stacks_.below(*in)) {
      shift += (heads[in->s0] == b0) + (in != &state && heads[b0] == in->s0);
    }
  }

  Stacks stacks_;
  Ids heads_;  // by token; the gold head, if the word can be got right at all
};

template <class Kind>
std::unique_ptr<Task> make_task(const Model& model, const Batch& batch, Matrix rules) {
  return std::make_unique<Kind>(model, batch, rules);
}

inline const std::map<std::string, decltype(&make_task<Tagging>)> kTasks = {
    {"tagging", make_task<Tagging>},
    {"spans", make_task<Spans>},
    {"parsing", make_task<Parsing>},
};

}  // namespace raybeam
