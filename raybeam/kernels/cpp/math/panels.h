// The innermost product, and the layout that it wants.
//
// After Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication" (TOMS 2008): the
// right factor is packed into narrow panels that are read from start to end, and a tile of the
// result stays in registers meanwhile. "Depth" is the dimension that a product sums over.
#pragma once

#include "../python.h"
#include "matrix.h"

namespace raybeam {

constexpr Int kTileRows = 6, kTileVectors = REGISTERS >= 32 ? 4 : 2;
constexpr Int kPanel = kTileVectors * kLanes;  // columns
constexpr Int kShallow = 16;  // the depth by which memory is asked for ahead of its use

// A product's left factor, whose element (row, d) is data[row * row_stride + d * depth_stride].
struct Left {
  const float* data;
  Int row_stride, depth_stride;

  Left from(Int row) const { return {data + row * row_stride, row_stride, depth_stride}; }
};

// Its right factor. Panel p at depth d starts at data[p * panel_stride + d * depth_stride].
struct Right {
  const float* data;
  Int panel_stride, depth_stride;

  Right from(Int d, Int column) const {
    return {data + d * depth_stride + column / kPanel * panel_stride, panel_stride, depth_stride};
  }
};

// Copy a [depth, columns] matrix into panels of `Width` columns, in a number format. Zeros fill up
// the last panel.
template <class Format, Int Width = kPanel, class Rows>
Right pack(Rows m, Buffer& panels) {
  panels.reset(divide_up(m.columns, Width), divide_up(m.rows, Format::kDepth) * Width);
  for (Int d = 0; d < m.rows; d += Format::kDepth) {
    const bool paired = d + Format::kDepth <= m.rows;
    for (Int ahead = d + 2; ahead < std::min(d + 2 + Format::kDepth, m.rows); ++ahead) {
      for (Int j = 0; j < m.columns; j += kLine) __builtin_prefetch(m[ahead] + j);
    }
    for (Int panel = 0; panel < panels.rows; ++panel) {
      const float* __restrict first = m[d] + panel * Width;
      const float* __restrict second = m[paired ? d + Format::kDepth - 1 : d] + panel * Width;
      float* __restrict to = panels[panel] + d / Format::kDepth * Width;
      const Int width = m.columns - panel * Width;
      if (width >= Width && paired) {  // the usual case, with no branches
        for (Int j = 0; j < Width; ++j) to[j] = Format::pack(first[j], second[j]);
        continue;
      }
      std::fill_n(to, Width, 0);
      for (Int j = 0; j < std::min(width, Width); ++j) {
        to[j] = Format::pack(first[j], paired ? second[j] : 0);
      }
    }
  }
  return {panels.data, panels.stride, Width};
}

// y += scale * a * b, for the Rows rows of y from column `j` on, in tiles of Vectors vectors.
// Narrower tiles take what is left over.
template <class Format, Int Rows, Int Vectors>
INLINE void add_tiles(Left a, Right b, Int depth, float scale, Matrix y, Int j) {
  for (; Vectors == 1 ? j < y.columns : j + Vectors * kLanes <= y.columns; j += Vectors * kLanes) {
    const float *left = a.data, *right = b.data + j / kPanel * b.panel_stride + j % kPanel;
    Vector totals[Rows][Vectors] = {};
    for (Int d = 0; d < depth; ++d, left += a.depth_stride, right += b.depth_stride) {
      Vector line[Vectors];
      UNROLLED for (Int v = 0; v < Vectors; ++v) {
        const float* at = right + v / kTileVectors * b.panel_stride + v % kTileVectors * kLanes;
        if (v * kLanes % kLine == 0) __builtin_prefetch(at + kShallow * b.depth_stride);
        line[v] = load(at);
      }
      UNROLLED for (Int r = 0; r < Rows; ++r) {
        const Vector factor = broadcast(left[r * a.row_stride]);
        UNROLLED for (Int v = 0; v < Vectors; ++v) {
          totals[r][v] = Format::multiply_add(factor, line[v], totals[r][v]);
        }
      }
    }
    const Int width = Vectors == 1 ? y.columns - j : kLanes;
    UNROLLED for (Int r = 0; r < Rows; ++r) {
      UNROLLED for (Int v = 0; v < Vectors; ++v) {
        float* to = y[r] + j + v * kLanes;
        if (v * kLanes % kLine == 0) __builtin_prefetch(to + Rows * y.stride);
        store(to, width, load(to, width) + scale * totals[r][v]);
      }
    }
  }
  if constexpr (Vectors > 1) {
    constexpr Int kNarrower = Vectors > kTileVectors ? kTileVectors : 1;
    add_tiles<Format, Rows, kNarrower>(a, b, depth, scale, y, j);
  }
}

// y += scale * a * b, for a strip y of at most Rows rows. Few rows leave room for wider tiles.
template <class Format, Int Rows = kTileRows>
__attribute__((noinline)) void add_strip(Left a, Right b, Int depth, float scale, Matrix y) {
  if constexpr (Rows > 1) {
    if (y.rows < Rows) return add_strip<Format, Rows - 1>(a, b, depth, scale, y);
  }
  add_tiles<Format, Rows, (Rows <= 2 ? 4 / Rows : 1) * kTileVectors>(a, b, depth, scale, y, 0);
  allow_interrupt(Rows * y.columns * depth);
}

}  // namespace raybeam
