// A parameter's gradient, kept in the form in which it arises.
//
// An embedding's gradient is a few rows. A layer's is transpose(dy) * x, and for one sentence those
// two factors are far smaller than their product. Clipped SGD needs only the gradient's norm and
// to add it to the weights, and both can be done from the factors.
#pragma once

#include "dot_products.h"
#include "elementwise.h"
#include "products.h"

namespace raybeam {

class Gradient {
 public:
  void reset(Int columns, bool bfloat16) {
    rows_.reset(columns);
    dy_ = {};
    bfloat16_ = bfloat16;
  }

  // One row, to add to.
  float* operator[](Int row) { return rows_[row]; }

  // Include transpose(dy) * x, where dy has some of the rows of x. `dy` must stay as it is.
  void include_product(const SparseRows& dy, Matrix x) {
    dy_ = dy.stored();
    x_.gather(x, dy.ids());
  }

  // target += scale * gradient
  void add_to(Matrix target, float scale) const {
    for (Int i = 0; i < length(rows_.ids()); ++i) {
      add(target[rows_.ids()[i]], rows_.stored()[i], target.columns, scale);
    }
    if (dy_.rows == 0) return;
    with_format(bfloat16_,
                [&](auto format) { add_outer_products<decltype(format)>(dy_, x_, scale, target); });
  }

  double squared_norm() {
    if (dy_.rows > 0) {
      if (rows_.ids().empty() && dy_.rows <= kMostFactorRows) return squared_norm_of_factors();
      multiply_out();
    }
    const Matrix rows = rows_.stored();
    double total = 0;
    for (Int i = 0; i < rows.rows; ++i) total += dot(rows[i], rows[i], rows.columns);
    return total;
  }

 private:
  // The factors' norm takes time quadratic in their rows. Beyond this, the product is quicker.
  static constexpr Int kMostFactorRows = 96;

  // |transpose(dy) * x|^2 is the sum of (dy[i] . dy[j]) * (x[i] . x[j]) over all i and j.
  double squared_norm_of_factors() const {
    constexpr Int kBlock = 2 * kDotRows;
    static thread_local Buffer dy_dots, x_dots;
    double total = 0;
    for (Int first = 0; first < dy_.rows; first += kBlock) {
      const Int rows = std::min(kBlock, dy_.rows - first), end = first + rows;
      dy_dots.reset(rows, end).fill(0);
      x_dots.reset(rows, end).fill(0);
      add_dot_products(dy_.row_range(first, rows), dy_.row_range(0, end), dy_dots);
      add_dot_products(x_.row_range(first, rows), x_.row_range(0, end), x_dots);
      for (Int i = 0; i < rows; ++i) {
        for (Int j = 0; j < end; ++j) {  // the earlier blocks' pairs come in both orders
          total += (j < first ? 2.0 : 1.0) * dy_dots[i][j] * x_dots[i][j];
        }
      }
    }
    return std::abs(total);  // rounding may leave a zero just negative
  }

  void multiply_out() {
    product_.reset(x_.columns);
    for (Int row = 0; row < dy_.columns; ++row) product_.place(row);
    add_to(product_.stored(), 1);
    std::swap(rows_, product_);
    dy_ = {};
  }

  SparseRows rows_, product_;
  Matrix dy_;
  Buffer x_;
  bool bfloat16_ = false;
};

}  // namespace raybeam
