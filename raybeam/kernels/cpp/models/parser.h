// The two parsers. This mirrors models/parsers.py.
#pragma once

#include <array>

#include "lstm.h"
#include "model.h"

namespace raybeam {

constexpr Int kNone = -1;  // no word

// Each hypothesis's stack and buffer. The stacks share what lies below their tops.
class Stacks {
 public:
  struct State {
    Int s0, b0;
    Int below;  // a hypothesis whose stack is this one without s0
  };
  std::vector<State> states;

  const State& below(const State& state) const { return states[state.below]; }

  // Catch up with the model's hypotheses. Illegal moves are safe.
  void follow(const Model& model) {
    for (Int i = length(states); i < length(model.hypotheses); ++i) {
      const auto [sentence, step, parent, move] = model.hypotheses[i];
      const State was = step == 0 ? State{kNone, 0, i} : states[parent];
      if (step == 0) {
        states.push_back(was);
      } else if (move == model.moves - 1) {
        states.push_back({was.b0, std::min(was.b0 + 1, model.inputs.words(sentence)), parent});
      } else {
        states.push_back({below(was).s0, was.b0, below(was).below});
      }
    }
  }
};

// A hidden layer over s0, s1, s2 and b0. Each word's part in it, in each of those places, is
// computed once, so that a hypothesis only adds up four rows.
class Parser final : public Model {
 public:
  explicit Parser(Weights& weights)
      : Model(weights, weights.value("output.weight").rows),
        narrow_bias_(weights["narrow.bias"]),
        none_and_root_(weights["none_and_root.weight"]),
        hidden_bias_(weights["hidden.bias"]),
        output_(weights, "output") {
    for (Int i = 0; i < kPlaces; ++i) {
      hidden_[i] = &weights.layer("hidden.weight", i * features(), features());
    }
    if (!weights.has("encoder.rightward.weight_ih_l0")) narrow_ = &weights.layer("narrow.weight");
    for (Int side = 0, half = weights.value("narrow.weight").columns / 2; !narrow_ && side < 2;
         ++side) {
      encoder_.emplace_back(weights, side, weights.layer("narrow.weight", side * half, half));
    }
  }

 private:
  static constexpr Int kPlaces = 4;

  Int features() const { return none_and_root_.inputs(); }
  Int tokens() const { return length(inputs.input); }

  // The vectors are the tokens', and then each sentence's own for NONE and the root.
  void read() override {
    narrow_bias_.as_bias(vectors_.reset(tokens(), features()));
    if (narrow_) narrow_->forward(x_.gather(inputs.x, inputs.input), vectors_);
    for (Direction& direction : encoder_) direction.forward(inputs, training_, vectors_);
    vector_sentences_ = inputs.sentences;
    for (Int i = 0; i < 2 * length(sentences); ++i) {
      vectors_.append(1).set_row(0, none_and_root_.value[i % 2]);
      vector_sentences_.push_back(sentences[i / 2]);
    }
    for (Int i = 0; i < kPlaces; ++i) {
      parts_[i].reset(vectors_.rows, hidden_[i]->outputs()).fill(0);
      hidden_[i]->forward(vectors_, parts_[i]);
    }
    stacks_.states.clear(), stacks_.follow(*this);
  }

  void take_moves(Int) override { stacks_.follow(*this); }

  // The vectors that a hypothesis sees.
  std::array<Int, kPlaces> seen(Int hypothesis) const {
    const Int s = hypotheses[hypothesis].sentence, none = tokens() + 2 * s, root = none + 1;
    auto vector = [&](Int word) {
      return word == kNone ? none : word == inputs.words(s) ? root : inputs.first_token[s] + word;
    };
    const Stacks::State &top = stacks_.states[hypothesis], &next = stacks_.below(top);
    return {vector(top.s0), vector(next.s0), vector(stacks_.below(next).s0), vector(top.b0)};
  }

  void score(Int first, Matrix outputs) override {
    const Matrix inner = output_.next_inner(outputs.rows, training_ && first > 0);
    hidden_bias_.as_bias(inner);
    for (Int row = 0; row < inner.rows; ++row) {
      const auto vectors = seen(first + row);
      for (Int i = 0; i < kPlaces; ++i) add(inner[row], parts_[i][vectors[i]], inner.columns);
    }
    output_.forward(inner, outputs);
  }

  void backward_outputs() override {
    const SparseRows& d_inner = output_.backward(sentences, d_outputs_, d_entries_);
    hidden_bias_.backward_as_bias(sentences, d_inner);
    d_vectors_.reset(features()), d_words_.reset(features());
    for (Int i = 0; i < kPlaces; ++i) {
      d_parts_[i].reset(d_inner.columns());
      for (Int id : d_inner.ids()) add(d_parts_[i][seen(id)[i]], d_inner.at(id), d_inner.columns());
      hidden_[i]->backward(vectors_, vector_sentences_, d_parts_[i], d_vectors_);
    }
    for (Int id : d_vectors_.ids()) {
      if (id < tokens()) {
        add(d_words_[id], d_vectors_[id], features());
      } else {
        none_and_root_.gradient.add_row(vector_sentences_[id], (id - tokens()) % 2, d_vectors_[id]);
      }
    }
    narrow_bias_.backward_as_bias(inputs.sentences, d_words_);
    if (narrow_) narrow_->backward(x_, inputs.sentences, d_words_, inputs.dx);
    for (Direction& direction : encoder_) direction.backward(d_words_, inputs);
  }

  std::deque<Direction> encoder_;  // for `main`; each direction has its half of the narrow layer
  Weight* narrow_ = nullptr;       // for `simplified`
  Weight &narrow_bias_, &none_and_root_, &hidden_bias_, *hidden_[kPlaces];
  OutputLayer output_;
  Stacks stacks_;
  Ids vector_sentences_;
  Buffer x_, vectors_, parts_[kPlaces];
  SparseRows d_vectors_, d_words_, d_parts_[kPlaces];
};

}  // namespace raybeam
