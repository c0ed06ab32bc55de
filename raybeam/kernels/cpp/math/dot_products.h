// x * transpose(w), with w left unpacked. One pass over w serves all rows of x, so a wider beam
// costs little more memory traffic. This is for weights that change after every sentence, where
// packing them would take longer than it saves.
#pragma once

#include "../python.h"
#include "matrix.h"

namespace raybeam {

constexpr Int kDotRows = REGISTERS >= 32 ? 6 : 3;  // with four sums each, they fill the registers

// y += x * transpose(w), for at most Rows rows of x and four of w.
template <Int Rows = kDotRows>
INLINE void dot_tile(Matrix x, Matrix w, Matrix y) {
  if constexpr (Rows > 1) {
    if (x.rows < Rows) return dot_tile<Rows - 1>(x, w, y);
  }
  const float* weights[4];
  UNROLLED for (Int j = 0; j < 4; ++j) weights[j] = w[std::min(j, w.rows - 1)];
  Vector totals[Rows][4] = {};
  auto step = [&](Int i, Int left) __attribute__((always_inline)) {
    Vector inputs[Rows];
    UNROLLED for (Int r = 0; r < Rows; ++r) inputs[r] = load(x[r] + i, left);
    UNROLLED for (Int j = 0; j < 4; ++j) {
      const Vector weight = load(weights[j] + i, left);
      UNROLLED for (Int r = 0; r < Rows; ++r) totals[r][j] += inputs[r] * weight;
    }
  };
  Int i = 0;
  for (; i + kLanes <= x.columns; i += kLanes) {
    UNROLLED for (Int line = 0; line < kLanes / 4; ++line) {  // for the next four rows of w
      __builtin_prefetch(w.data + 4 * (w.stride + i) + kLine * line);
    }
    step(i, kLanes);
  }
  if (i < x.columns) step(i, x.columns - i);

  UNROLLED for (Int r = 0; r < Rows; ++r) {
    const Quad four = sums(totals[r]);
    if (w.rows == 4) {
      UNROLLED for (Int j = 0; j < 4; ++j) y[r][j] += four[j];
    } else {
      UNROLLED for (Int j = 0; j < 3; ++j) if (j < w.rows) y[r][j] += four[j];
    }
  }
}

// y [rows, outputs] += x [rows, inputs] * transpose(w [outputs, inputs])
inline void add_dot_products(Matrix x, Matrix w, Matrix y) {
  assert(x.columns == w.columns && y.rows == x.rows && y.columns == w.rows);
  constexpr Int kBlock = 24;  // rows of x that stay in the first-level cache
  for (Int first = 0; first < x.rows; first += kBlock) {
    const Matrix xs = x.row_range(first, kBlock), ys = y.row_range(first, kBlock);
    const Int tile = even_share(xs.rows, kDotRows);
    for (Int j = 0; j < w.rows; j += 4) {
      for (Int r = 0; r < xs.rows; r += tile) {
        dot_tile(xs.row_range(r, tile), w.row_range(j, 4),
                 ys.row_range(r, tile).column_range(j, 4));
      }
    }
    allow_interrupt(xs.rows * w.rows * w.columns);
  }
}

}  // namespace raybeam
