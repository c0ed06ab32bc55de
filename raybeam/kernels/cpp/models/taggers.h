// The two taggers. This mirrors models/taggers.py.
#pragma once

#include "lstm.h"
#include "model.h"

namespace raybeam {

// An LSTM over each hypothesis's labels, whose nodes are the hypotheses.
class Tagger : public Model {
 protected:
  explicit Tagger(Weights& weights)
      : Model(weights, weights.value("label.weight").rows),
        history_(weights, "history"),
        label_(weights["label.weight"]) {}

  void start_history() {
    history_.start(training_, length(hypotheses), true);
    labels_.reset(label_.inputs()), label_sentences_.clear();
  }

  // A label's input product is taken when the label is first used. In training, sentences share
  // none, since their gradients must stay apart.
  void take_moves(Int first) override {
    const Int known = length(labels_.ids());
    for (Int i = first; i < length(hypotheses); ++i) {
      const Hypothesis& hypothesis = hypotheses[i];
      const Int input = labels_.place(training_ * hypothesis.sentence * moves + hypothesis.move);
      if (input == length(label_sentences_)) {
        labels_.stored().set_row(input, label_.value[hypothesis.move]);
        label_sentences_.push_back(sentences[i]);
      }
      history_.add_node(hypothesis.parent, input);
    }
    history_.add_inputs(labels_.stored().row_range(known, length(labels_.ids())));
    history_.finish_level();
  }

  void backward_history() {
    d_labels_.reset(label_.inputs());
    history_.backward(labels_.stored(), label_sentences_, d_labels_);
    for (Int i : d_labels_.ids()) {
      label_.gradient.add_row(label_sentences_[i], labels_.ids()[i] % moves, d_labels_[i]);
    }
  }

  // The word that it labels next. Past the end of its sentence, it keeps reading the last.
  Int token(Int hypothesis) const {
    const Int s = hypotheses[hypothesis].sentence;
    return inputs.first_token[s] + std::min(hypotheses[hypothesis].step, inputs.words(s) - 1);
  }

  Lstm history_;

 private:
  Weight& label_;
  SparseRows labels_, d_labels_;  // the embeddings, in the order of the LSTM's inputs
  Ids label_sentences_;
};

// W [h; x] + b. The part from x is computed once for each word.
class Simplified final : public Tagger {
 public:
  explicit Simplified(Weights& weights)
      : Tagger(weights),
        from_h_(weights.layer("W.weight", 0, history_.hidden())),
        from_x_(weights.layer("W.weight", history_.hidden())),
        bias_(weights["W.bias"]) {}

 private:
  void read() override {
    start_history();
    from_x_.forward(inputs.x, bias_.as_bias(context_.reset(inputs.x.rows, moves)));
  }

  void score(Int first, Matrix outputs) override {
    for (Int i = 0; i < outputs.rows; ++i) {
      outputs.set_row(i, context_[inputs.input[token(first + i)]]);
    }
    from_h_.forward(history_.h.row_range(first, outputs.rows), outputs);
  }

  void backward_outputs() override {
    from_h_.backward(history_.h, sentences, d_outputs_, history_.dh);
    from_h_.backward(history_.h, sentences, d_entries_, history_.dh);
    backward_history();

    d_context_.reset(moves);
    for (Int i : d_outputs_.ids()) add(d_context_[token(i)], d_outputs_[i], moves);
    Entries by_token = d_entries_;
    for (Entry& entry : by_token) entry.row = token(entry.row);
    from_x_.backward(inputs.x, inputs.sentences, d_context_, inputs.dx);
    from_x_.backward(inputs.x, inputs.sentences, by_token, inputs.dx);
    bias_.backward_as_bias(inputs.sentences, d_context_, by_token);
  }

  Weight &from_h_, &from_x_, &bias_;
  Buffer context_;  // [inputs, labels]
  SparseRows d_context_;
};

// Wo relu(Wc u + Wh h) + b, where u = relu(Wf forward + Wb backward) comes from a BiLSTM.
class Main final : public Tagger {
 public:
  explicit Main(Weights& weights)
      : Tagger(weights),
        rightward_(weights, false, weights.layer("Wf.weight")),
        leftward_(weights, true, weights.layer("Wb.weight")),
        Wc_(weights.layer("Wc.weight")),
        Wh_(weights.layer("Wh.weight")),
        Wo_(weights, "Wo") {}

 private:
  void read() override {
    start_history();
    u_.reset(length(inputs.input), history_.hidden()).fill(0);
    rightward_.forward(inputs, training_, u_);
    leftward_.forward(inputs, training_, u_);
    apply_relu(u_);
    context_.reset(u_.rows, u_.columns).fill(0);
    Wc_.forward(u_, context_);
  }

  void score(Int first, Matrix outputs) override {
    const Matrix inner = Wo_.next_inner(outputs.rows, training_ && first > 0);
    for (Int i = 0; i < inner.rows; ++i) inner.set_row(i, context_[token(first + i)]);
    Wh_.forward(history_.h.row_range(first, inner.rows), inner);
    Wo_.forward(inner, outputs);
  }

  void backward_outputs() override {
    const SparseRows& d_inner = Wo_.backward(sentences, d_outputs_, d_entries_);
    Wh_.backward(history_.h, sentences, d_inner, history_.dh);
    backward_history();

    d_context_.reset(u_.columns), du_.reset(u_.columns);
    for (Int i : d_inner.ids()) add(d_context_[token(i)], d_inner.at(i), u_.columns);
    Wc_.backward(u_, inputs.sentences, d_context_, du_);
    relu_backward(u_, du_);
    rightward_.backward(du_, inputs);
    leftward_.backward(du_, inputs);
  }

  Direction rightward_, leftward_;
  Weight &Wc_, &Wh_;
  OutputLayer Wo_;
  Buffer u_, context_;  // [tokens, hidden]
  SparseRows du_, d_context_;
};

}  // namespace raybeam
