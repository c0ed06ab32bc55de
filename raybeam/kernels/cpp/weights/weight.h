// The model's parameters, which all threads share: their products in both directions, and their
// gradients.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "gradient.h"

namespace raybeam {

// How a batch is computed.
struct BatchMode {
  bool training;      // whether a backward pass may follow
  bool accumulating;  // whether its gradient adds to that of the batch before
  bool bfloat16;      // for the factors of matrix products
  bool packed;        // whether the weights are used often enough to repay packing them
};

// A parameter, or some of its columns. In the backward pass, `sentences` says for each row of x
// which of the batch's sentences it belongs to.
class Weight {
 public:
  const Int parameter, first_column;
  const Matrix value;   // PyTorch's memory; a vector is one row
  const bool is_layer;  // as opposed to a table or a bias
  Gradient gradient;

  Weight(Int number, Int first, Matrix columns, bool layer)
      : parameter(number),
        first_column(first),
        value(columns),
        is_layer(layer),
        gradient(outputs(), inputs(), layer) {}

  // Begin a batch. The values may have changed since the last.
  void start(BatchMode mode, Int sentences) {
    mode_ = mode, panels_[0] = panels_[1] = std::nullopt;
    if (mode.training) gradient.reset(sentences, mode.bfloat16, mode.accumulating);
  }

  Int outputs() const { return value.rows; }
  Int inputs() const { return value.columns; }

  // This weight's place in other tensors, of which there is one for each parameter.
  Matrix within(float* const* tensors) const {
    return {tensors[parameter] + first_column, value.rows, value.columns, value.stride};
  }

  // The first call packs them, so it must come before several threads use them.
  Right panels(bool backward) {
    if (panels_[backward]) return *panels_[backward];
    return *(panels_[backward] = with_format(mode_.bfloat16, [&](auto format) {
               using Format = decltype(format);
               Buffer& to = memory_[backward];
               return backward ? pack<Format>(value, to) : pack_transposed<Format>(value, to);
             }));
  }

  // y += x * transpose(weight)
  void forward(Matrix x, Matrix y) {
    mode_.packed ? multiply(x, panels(false), y) : add_dot_products(x, value, y);
  }

  // Given the gradient of y, add that of x to `dx`, and note the weight's. If `dx` has fewer
  // columns than x, it gets the leading ones.
  template <class Rows>
  void backward(Matrix x, const Ids& sentences, const Rows& dy, SparseRows& dx) {
    note_gradient(x, sentences, dy);
    propagate(dy, 0, dx);
  }

  // The same, where only a few numbers of y have a gradient.
  void backward(Matrix x, const Ids& sentences, const Entries& dy, SparseRows& dx) {
    for (const auto [row, output, d] : dy) {
      gradient.add_row(sentences[row], output, x[row], d);
      add(dx[row], value[output], dx.columns(), d);
    }
  }

  template <class Rows>
  void note_gradient(Matrix x, const Ids& sentences, const Rows& dy) {
    for (Int id : dy.ids()) gradient.add_outer_product(sentences[id], dy.at(id), x[id]);
  }

  // dx += dy * weight, for the rows that `dy` has stored from `first` on.
  template <class Rows>
  void propagate(const Rows& dy, Int first, SparseRows& dx) {
    constexpr Int kRowsToRepayPacking = 48;
    static thread_local Buffer copy, product;
    const Matrix wanted = value.column_range(0, dx.columns());
    const bool is_few = !mode_.packed && length(dy.ids()) - first < kRowsToRepayPacking;
    for (; first < length(dy.ids()) && wanted.columns > 0; first += kRowBlock) {
      const Matrix rows = dy.block(first, kRowBlock, copy);
      product.reset(rows.rows, wanted.columns).fill(0);
      if (is_few && wanted.columns % kLanes == 0) {
        add_unpacked_product(rows, wanted, product);
      } else {
        multiply(rows, panels(true), product);
      }
      for (Int i = 0; i < rows.rows; ++i) add(dx[dy.ids()[first + i]], product[i], wanted.columns);
    }
  }

  // For a bias: the forward pass starts every row of y, and the backward pass sums them.
  Matrix as_bias(Matrix y) const {
    for (Int i = 0; i < y.rows; ++i) y.set_row(i, value[0]);
    return y;
  }
  template <class Rows>
  void backward_as_bias(const Ids& sentences, const Rows& dy, const Entries& entries = {}) {
    for (Int id : dy.ids()) gradient.add_row(sentences[id], 0, dy.at(id));
    for (const auto [row, output, d] : entries) gradient.add_number(sentences[row], output, d);
  }

 private:
  void multiply(Matrix x, Right w, Matrix y) const {
    with_format(mode_.bfloat16, [&](auto format) { add_product<decltype(format)>(x, w, y); });
  }

  BatchMode mode_{};
  std::optional<Right> panels_[2];  // for the forward and the backward pass
  Buffer memory_[2];
};

struct Parameter {
  const char* name;  // PyTorch's
  Matrix value;
};

// A model's constructor asks here for each weight that it trains.
class Weights {
 public:
  std::deque<Weight> all;

  Weights(const Parameter* parameters, Int count) {
    for (Int i = 0; i < count; ++i) {
      names_.push_back(parameters[i].name), values_.push_back(parameters[i].value);
    }
  }

  bool has(const std::string& name) const { return number(name) < length(names_); }
  Matrix value(const std::string& name) const { return values_.at(number(name)); }

  Weight& operator[](const std::string& name) { return columns(name, 0, INT64_MAX, false); }
  Weight* if_present(const std::string& name) { return has(name) ? &(*this)[name] : nullptr; }

  // A layer over joined inputs is a layer for each of them.
  Weight& layer(const std::string& name, Int first = 0, Int count = INT64_MAX) {
    return columns(name, first, count, true);
  }

 private:
  Int number(const std::string& name) const {
    return std::find(names_.begin(), names_.end(), name) - names_.begin();
  }

  Weight& columns(const std::string& name, Int first, Int count, bool layer) {
    for (Weight& weight : all) {
      if (weight.parameter == number(name) && weight.first_column == first) return weight;
    }
    return all.emplace_back(number(name), first, value(name).column_range(first, count), layer);
  }

  std::vector<std::string> names_;
  std::vector<Matrix> values_;
};

}  // namespace raybeam
