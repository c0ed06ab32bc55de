// Matrices, and the two containers that own them. Both keep their memory from batch to batch.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "simd.h"

namespace raybeam {

template <class Container>
Int length(const Container& container) {
  return static_cast<Int>(container.size());
}

constexpr Int divide_up(Int n, Int divisor) { return (n + divisor - 1) / divisor; }

// The size of each part, when n is cut as evenly as can be into parts of at most `most`.
constexpr Int even_share(Int n, Int most) { return divide_up(n, divide_up(n, most)); }

// A view of floats that something else owns, row after row.
struct Matrix {
  float* data = nullptr;
  Int rows = 0, columns = 0, stride = 0;

  float* operator[](Int row) const {
    assert(0 <= row && row < rows);
    return data + row * stride;
  }

  // At most `count` rows or columns, from `first` on.
  Matrix row_range(Int first, Int count) const {
    assert(0 <= first && first <= rows);
    return {data + first * stride, std::min(count, rows - first), columns, stride};
  }
  Matrix column_range(Int first, Int count) const {
    assert(0 <= first && first <= columns);
    return {data + first, rows, std::min(count, columns - first), stride};
  }

  void set_row(Int row, const float* from) const { std::copy_n(from, columns, (*this)[row]); }
  void fill(float value) const {
    for (Int row = 0; row < rows; ++row) std::fill_n((*this)[row], columns, value);
  }
};

// A matrix that can grow. New rows hold no particular values, and growing moves the old ones.
class Buffer : public Matrix {
 public:
  Matrix reset(Int new_rows, Int new_columns) {
    // An odd number of cache lines a row spreads a column over all of the cache's sets.
    rows = 0, columns = new_columns, stride = (divide_up(columns, kLine) | 1) * kLine;
    return append(new_rows);
  }

  Matrix append(Int count) {
    if ((rows + count) * stride >= capacity_) grow((rows + count + 1) * stride);
    rows += count;
    return row_range(rows - count, count);
  }

  // Become the given rows of another matrix.
  Matrix gather(Matrix from, const std::vector<Int>& ids) {
    reset(length(ids), from.columns);
    for (Int i = 0; i < rows; ++i) set_row(i, from[ids[i]]);
    return *this;
  }

 private:
  void grow(Int needed) {
    const Int capacity = std::max(needed, 2 * capacity_);
    Memory larger(static_cast<float*>(std::aligned_alloc(4 * kLine, 4 * capacity)), std::free);
    if (!larger) throw std::bad_alloc();
    std::copy_n(data, rows * stride, larger.get());
    memory_ = std::move(larger), data = memory_.get(), capacity_ = capacity;
  }

  using Memory = std::unique_ptr<float, void (*)(void*)>;
  Memory memory_{nullptr, std::free};
  Int capacity_ = 0;
};

// A matrix in which most rows are zero. The others are stored in the order of their first use.
class SparseRows {
 public:
  void reset(Int columns) {
    for (Int id : ids_) place_[id] = -1;
    ids_.clear();
    stored_.reset(0, columns);
  }

  bool has(Int id) const { return id < length(place_) && place_[id] >= 0; }

  // Where a row is stored, after adding it as zeros if it is new.
  Int place(Int id) {
    assert(id >= 0);
    if (id >= length(place_)) place_.resize(2 * id + 1, -1);
    if (place_[id] < 0) {
      stored_.append(1).fill(0);
      ids_.push_back(id);
      place_[id] = length(ids_) - 1;
    }
    return place_[id];
  }

  // The pointer is good until the next row is added.
  float* operator[](Int id) {
    const Int row = place(id);
    return stored_[row];
  }

  const std::vector<Int>& ids() const { return ids_; }
  Matrix stored() const { return stored_; }
  Int columns() const { return stored_.columns; }

 private:
  Buffer stored_;
  std::vector<Int> ids_, place_;
};

// One number of a matrix that is nearly all zeros.
struct Entry {
  Int row, column;
  float value;
};

}  // namespace raybeam
