// Matrices, and the containers that own them. These keep their memory from batch to batch.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <memory>
#include <new>
#include <stdexcept>
#include <vector>

#include "simd.h"

namespace raybeam {

template <class Container>
Int length(const Container& container) {
  return static_cast<Int>(container.size());
}

using Ids = std::vector<Int>;

inline Int checked(Int id, Int count) {
  if (id < 0 || id >= count) throw std::out_of_range("An id is out of the model's range.");
  return id;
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

// In squares of four, which the compiler turns into shuffles.
inline void transpose(Matrix from, Matrix to) {
  const Int rows = from.rows / 4 * 4, columns = from.columns / 4 * 4;
  auto zip = [](Quad a, Quad b, Int i) { return Quad{a[i], b[i], a[i + 1], b[i + 1]}; };
  for (Int c = 0; c < columns; c += 4) {
    for (Int r = 0; r < rows; r += 4) {
      Quad in[4];
      UNROLLED for (Int i = 0; i < 4; ++i) std::memcpy(in + i, from[r + i] + c, sizeof(Quad));
      UNROLLED for (Int i = 0; i < 4; ++i) {
        const Quad out = zip(zip(in[0], in[2], i & 2), zip(in[1], in[3], i & 2), 2 * i & 2);
        std::memcpy(to[c + i] + r, &out, sizeof out);
      }
    }
  }
  for (Int r = 0; r < from.rows; ++r) {
    for (Int c = r < rows ? columns : 0; c < from.columns; ++c) to[c][r] = from[r][c];
  }
}

// A view of rows that lie anywhere.
struct RowList {
  const float* const* starts;
  Int rows, columns;

  const float* operator[](Int row) const { return starts[row]; }
  RowList row_range(Int first, Int count) const {
    return {starts + first, std::min(count, rows - first), columns};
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
  Matrix gather(Matrix from, const Ids& ids) {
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

  const float* at(Int id) const { return stored_[place_[id]]; }  // a row that it has
  const Ids& ids() const { return ids_; }
  Matrix stored() const { return stored_; }
  Matrix block(Int first, Int count, Buffer&) const { return stored_.row_range(first, count); }
  Int columns() const { return stored_.columns; }

 private:
  Buffer stored_;
  Ids ids_, place_;
};

// Sums of rows, read like `SparseRows`. Most have one term, which is only pointed to.
class RowSums {
 public:
  void reset(Int columns, Int rows) { sums_.reset(columns), ids_.clear(), first_.assign(rows, {}); }

  void add(Int id, const float* term) {
    if (!first_[id]) return first_[id] = term, ids_.push_back(id);
    const bool is_second = !sums_.has(id);
    float* sum = sums_[id];
    const float* before = is_second ? first_[id] : sum;
    for (Int j = 0, n = sums_.columns(); j < n; ++j) sum[j] = before[j] + term[j];
  }

  const float* at(Int id) const { return sums_.has(id) ? sums_.at(id) : first_[id]; }
  const Ids& ids() const { return ids_; }

  // Some of the rows, in the order of `ids`.
  Matrix block(Int first, Int count, Buffer& copy) const {
    copy.reset(std::min(count, length(ids_) - first), sums_.columns());
    for (Int i = 0; i < copy.rows; ++i) copy.set_row(i, at(ids_[first + i]));
    return copy;
  }

 private:
  SparseRows sums_;
  Ids ids_;
  std::vector<const float*> first_;  // by id
};

// One number of a matrix that is nearly all zeros.
struct Entry {
  Int row, column;
  float value;
};
using Entries = std::vector<Entry>;

}  // namespace raybeam
