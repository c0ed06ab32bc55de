// The model `simplified`: W [h; x] + b. The part from x is computed once for each word.
#pragma once

#include "tagger.h"

namespace raybeam {

class Simplified final : public Tagger {
  void visit(const Parameters& m, const Visitor& visitor) override {
    Tagger::visit(m, visitor);
    const Int hidden = m.history.recurrent.columns;
    visitor(from_h_, m.W.column_range(0, hidden));
    visitor(from_x_, m.W.column_range(hidden, m.W.columns));
    visitor(bias_, m.W_bias);
  }

  void read(const Parameters&, BatchMode) override {
    from_x_.forward(x_, bias_.as_bias(context_.reset(x_.rows, labels())));
  }

  void score(Int first, Matrix h, Matrix outputs) override {
    for (Int i = 0; i < h.rows; ++i) outputs.set_row(i, context_[token(first + i)]);
    from_h_.forward(h, outputs);
  }

  void backward_outputs() override {
    from_h_.backward(history_.h, d_outputs_, history_.dh);
    from_h_.backward(history_.h, d_entries_, history_.dh);

    d_context_.reset(labels());
    for (Int node : d_outputs_.ids()) add(d_context_[token(node)], d_outputs_[node], labels());
    std::vector<Entry> by_token = d_entries_;
    for (Entry& entry : by_token) entry.row = token(entry.row);
    from_x_.backward(x_, d_context_, dx_);
    from_x_.backward(x_, by_token, dx_);
    bias_.backward_as_bias(d_context_, by_token);
  }

  Weight from_h_, from_x_, bias_;
  Buffer context_;  // [tokens, labels]
  SparseRows d_context_;
};

}  // namespace raybeam
