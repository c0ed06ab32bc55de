// A parameter's gradient, kept in the form in which it arises.
//
// The backward pass only notes each sentence's terms. They are summed afterwards, sentence after
// sentence, so the bits do not depend on which thread had which sentence.
//
// An embedding's terms are a few rows. A layer's are outer products, and for one sentence their
// factors are far smaller than their sum. Clipped SGD needs only the gradient's norm and to add it
// to the weights, and both can be done from the factors.
#pragma once

#include "../math/dot_products.h"
#include "../math/elementwise.h"
#include "../math/products.h"

namespace raybeam {

class Gradient {
 public:
  // A range of rows, which one thread sums up and steps. It has stayed zero but for `rows`.
  struct alignas(64) Part {
    Int first, count;
    Ids rows;
  };
  std::vector<Part> parts;

  Gradient(Int rows, Int columns, bool layer) : rows_(rows), columns_(columns), is_layer_(layer) {
    const Int size = std::max(even_share(rows, kPartRows), divide_up(rows, kMostParts));
    for (Int first = 0; first < rows; first += size) {
      parts.push_back({first, std::min(size, rows - first), {}});
    }
  }

  // Forget the terms, and unless `keep_sum`, their sum too.
  void reset(Int sentences, bool bfloat16, bool keep_sum) {
    bfloat16_ = bfloat16;
    terms_.resize(std::max(length(terms_), sentences));
    for (Terms& terms : terms_) terms.dy.clear(), terms.x.clear(), terms.pieces.clear();
    if (keep_sum) return;
    sum_.reset(rows_, columns_), place_.resize(rows_, -1);
    for (Part& part : parts) {
      for (Int row : part.rows) place_[row] = -1;
      part.rows.clear();
    }
  }

  // The terms point to numbers that must stay as they are until they are summed.
  void add_outer_product(Int sentence, const float* dy, const float* x) {
    terms_[sentence].dy.push_back(dy), terms_[sentence].x.push_back(x);
  }
  void add_row(Int sentence, Int row, const float* from, float scale = 1) {
    terms_[sentence].pieces.push_back({row, 0, columns_, from, scale});
  }
  void add_number(Int sentence, Int column, float number) {
    static constexpr float kOne = 1;
    terms_[sentence].pieces.push_back({0, column, 1, &kOne, number});
  }

  void sum_up(Part& part) {
    std::vector<const float*> dy, x;
    for (const Terms& terms : terms_) {
      for (const float* row : terms.dy) dy.push_back(row + part.first);
      x.insert(x.end(), terms.x.begin(), terms.x.end());
      for (const Piece& piece : terms.pieces) {
        if (piece.row < part.first || piece.row >= part.first + part.count) continue;
        add(sum(part, piece.row) + piece.column, piece.from, piece.columns, piece.scale);
      }
    }
    if (x.empty()) return;
    for (Int row = part.first; row < part.first + part.count; ++row) sum(part, row);
    add_products(dy, x, 1, sum_.row_range(part.first, part.count));
  }

  // A table's rows are stored in the order of their first use, so that they stay in the cache.
  float* sum(Part& part, Int row) {
    if (place_[row] < 0) {
      place_[row] = is_layer_ ? row : part.first + length(part.rows), part.rows.push_back(row);
      sum_.row_range(place_[row], 1).fill(0);
    }
    return sum_[place_[row]];
  }

  double squared_norm(const Part& part) const {
    double total = 0;
    for (Int row : part.rows) total += dot(sum_[place_[row]], sum_[place_[row]], columns_);
    return total;
  }

  // target += scale * the part's sum
  void add_to(const Part& part, Matrix target, float scale) const {
    for (Int row : part.rows) add(target[row], sum_[place_[row]], columns_, scale);
  }

  // Whether it has only the first sentence's outer products, and few enough to leave them unsummed.
  bool is_few_factors() const {
    auto is_zero = [](const Part& part) { return part.rows.empty(); };
    return terms_[0].pieces.empty() && length(terms_[0].x) <= kMostFactorRows &&
           std::all_of(parts.begin(), parts.end(), is_zero);
  }

  // |transpose(dy) * x|^2 is the sum of (dy[i] . dy[j]) * (x[i] . x[j]) over all i and j.
  double squared_norm_of_factors() const {
    constexpr Int kBlock = 2 * kDotRows;
    static thread_local Buffer dy, x, dy_dots, x_dots;
    dy.reset(0, rows_), x.reset(0, columns_);
    for (const float* row : terms_[0].dy) dy.append(1).set_row(0, row);
    for (const float* row : terms_[0].x) x.append(1).set_row(0, row);
    double total = 0;
    for (Int first = 0; first < dy.rows; first += kBlock) {
      const Int rows = std::min(kBlock, dy.rows - first), end = first + rows;
      dy_dots.reset(rows, end).fill(0);
      x_dots.reset(rows, end).fill(0);
      add_dot_products(dy.row_range(first, rows), dy.row_range(0, end), dy_dots);
      add_dot_products(x.row_range(first, rows), x.row_range(0, end), x_dots);
      for (Int i = 0; i < rows; ++i) {
        for (Int j = 0; j < end; ++j) {  // the earlier blocks' pairs come in both orders
          total += (j < first ? 2.0 : 1.0) * dy_dots[i][j] * x_dots[i][j];
        }
      }
    }
    return std::abs(total);  // rounding may leave a zero just negative
  }

  void add_factors_to(Matrix target, float scale) const {
    add_products(terms_[0].dy, terms_[0].x, scale, target);
  }

 private:
  // Each part packs x anew, so smaller ones would cost time.
  static constexpr Int kPartRows = 512, kMostParts = 16;
  // The factors' norm takes time quadratic in their rows. Beyond this, their sum is quicker.
  static constexpr Int kMostFactorRows = 96;

  using Pointers = std::vector<const float*>;

  void add_products(const Pointers& dy, const Pointers& x, float scale, Matrix to) const {
    with_format(bfloat16_, [&](auto format) {
      add_outer_products<decltype(format)>({dy.data(), length(dy), to.rows},
                                           {x.data(), length(x), to.columns}, scale, to);
    });
  }

  struct Piece {  // of one row
    Int row, column, columns;
    const float* from;
    float scale;
  };
  struct alignas(64) Terms {
    Pointers dy, x;
    std::vector<Piece> pieces;
  };
  const Int rows_, columns_;
  const bool is_layer_;
  std::vector<Terms> terms_;  // by sentence
  Buffer sum_;                // of which only the used rows are ever touched
  Ids place_;                 // by row; where in that it lies, or -1
  bool bfloat16_ = false;
};

}  // namespace raybeam
