// Large products, cut into blocks that fit the caches.
#pragma once

#include "panels.h"

namespace raybeam {

constexpr Int kRowBlock = 16 * kTileRows;

// Call `work` with the number format as its argument's type.
template <class Work>
auto with_format(bool bfloat16, Work work) {
  return bfloat16 ? work(Bfloat16{}) : work(Float32{});
}

// A matrix in a number format. Only bfloat16 needs a copy, which is good until the next call.
inline Matrix in_format(Matrix x, Float32) { return x; }

inline Matrix in_format(Matrix x, Bfloat16) {
  static thread_local Buffer pairs;
  pairs.reset(x.rows, divide_up(x.columns, 2));
  for (Int r = 0; r < x.rows; ++r) {
    const float* __restrict from = x[r];
    float* __restrict to = pairs[r];
    for (Int i = 0; i < x.columns / 2; ++i) to[i] = Bfloat16::pack(from[2 * i], from[2 * i + 1]);
    if (x.columns % 2) to[x.columns / 2] = Bfloat16::pack(from[x.columns - 1], 0);
  }
  return pairs;
}

// `pack` for the transpose of a [columns, depth] matrix. Each pass fills a cache line's width.
template <class Format>
Right pack_transposed(Matrix m, Buffer& panels) {
  constexpr Int kWidth = std::min(kLine, kPanel);
  panels.reset(divide_up(m.rows, kPanel), divide_up(m.columns, Format::kDepth) * kPanel);
  if (m.rows % kPanel) panels.row_range(panels.rows - 1, 1).fill(0);
  for (Int j = 0; j < m.rows; j += kWidth) {
    const Matrix from = in_format(m.row_range(j, kWidth), Format{});
    transpose(from, {panels[j / kPanel] + j % kPanel, from.columns, from.rows, kPanel});
  }
  return {panels.data, panels.stride, kPanel};
}

// y [rows, columns] += x [rows, depth] * w [depth, columns]. No row's bits depend on the others.
template <class Format>
void add_product(Matrix x, Right w, Matrix y, Int depth_block = 256 * Format::kDepth) {
  const Int column_block = depth_block == kShallow ? y.columns : 128;
  for (Int first = 0; first < x.rows; first += kRowBlock) {
    const Matrix xs = x.row_range(first, kRowBlock), ys = y.row_range(first, kRowBlock);
    const Int strip = even_share(xs.rows, kTileRows);
    for (Int d = 0; d < x.columns; d += depth_block) {
      const Matrix block = in_format(xs.column_range(d, depth_block), Format{});
      const Left left = {block.data, block.stride, 1};
      for (Int j = 0; j < y.columns; j += column_block) {
        for (Int r = 0; r < xs.rows; r += strip) {
          add_strip<Format>(left.from(r), w.from(d / Format::kDepth, j), block.columns, 1,
                            ys.row_range(r, strip).column_range(j, column_block));
        }
      }
    }
  }
}

// The same, with w in its own row-major layout. Its rows must be whole vectors. Shallow blocks make
// one pass over w from start to end.
inline void add_unpacked_product(Matrix x, Matrix w, Matrix y) {
  assert(w.columns % kLanes == 0);
  add_product<Float32>(x, {w.data, kPanel, w.stride}, y, kShallow);
}

// w [outputs, inputs] += scale * transpose(dy [rows, outputs]) * x [rows, inputs]
template <class Format>
void add_outer_products(RowList dy, RowList x, float scale, Matrix w) {
  constexpr Int kDepthBlock = 128 * Format::kDepth, kOutputBlock = 8 * kTileRows;
  static thread_local Buffer x_panels, dy_panels;
  for (Int d = 0; d < x.rows; d += kDepthBlock) {
    const RowList xs = x.row_range(d, kDepthBlock), dys = dy.row_range(d, kDepthBlock);
    const Right right = pack<Format>(xs, x_panels);
    pack<Format, kOutputBlock>(dys, dy_panels);
    for (Int r = 0; r < w.rows; r += kTileRows) {  // one pass over w, from start to end
      const Left left = {dy_panels[r / kOutputBlock] + r % kOutputBlock, 1, kOutputBlock};
      add_strip<Format>(left, right, divide_up(xs.rows, Format::kDepth), scale,
                        w.row_range(r, kTileRows));
    }
  }
}

}  // namespace raybeam
