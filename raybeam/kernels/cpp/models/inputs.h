// A vector for each word: its embeddings, after dropout. This mirrors `Embedder.embed` in
// models/inputs.py, and models/spelling.py. Any other input layer is computed by PyTorch.
#pragma once

#include <unordered_map>

#include "../weights/weight.h"

namespace raybeam {

struct Batch {
  const Int *words, *postags, *labels, *heads;        // [sentences, steps]; heads may be null
  const Int* lengths;                                 // [sentences]
  const std::int32_t* spellings;                      // [sentences, steps, features]; or null
  const float* kept;                                  // how likely training keeps each feature
  const std::uint32_t *spelling_keys, *dropout_keys;  // [sentences]; null where none is dropped
  Int sentences, steps, features;
  Int trained_dim;  // how many of the leading columns of x need a gradient
  Matrix x;         // [steps * sentences, columns], in place of the embeddings; or null
  float dropout;
  BatchMode mode;
};

// The random number of a key at a place, from 0 to 1. This mirrors kernels/noise.py.
INLINE float uniform(std::uint32_t key, std::uint32_t place) {
  std::uint32_t bits = key + place;
  bits = (bits ^ bits >> 16) * 0x21f0aaad;
  bits = (bits ^ bits >> 15) * 0x735a2d97;
  return static_cast<std::int32_t>(bits >> 8) * 0x1p-24f;
}

// Tokens are numbered sentence after sentence. In training, each token is an input of its own. In
// decoding, equal words share one, and so they share its products.
class Inputs {
 public:
  Ids first_token;  // [sentences + 1]
  Ids input;        // by token
  Ids sentences;    // by token, as the batch numbers them
  Buffer x;         // by input
  SparseRows dx;

  explicit Inputs(Weights& weights)
      : word_(weights.if_present("word.weight")),
        pos_(weights.if_present("pos.weight")),
        spelling_(weights.if_present("features.spelling.embedding.weight")) {}

  void read(const Batch& batch, const Ids& share) {
    batch_ = batch;
    first_token = {0}, input.clear(), sentences.clear(), steps_.clear(), known_.clear();
    x.reset(0, word_ ? spelling_column() + (spelling_ ? spelling_->inputs() : 0) : batch.x.columns);
    dx.reset(word_ ? x.columns : batch.trained_dim);
    for (Int s : share) {
      for (Int t = 0, last = checked(batch.lengths[s] - 1, batch.steps); t <= last; ++t) {
        sentences.push_back(s), steps_.push_back(t);
        input.push_back(word_ && !batch.mode.training ? shared_input(s, t) : new_input(s, t));
      }
      first_token.push_back(length(input));
    }
  }

  Int words(Int sentence) const { return first_token[sentence + 1] - first_token[sentence]; }

  // From `dx` to the embeddings.
  void backward() {
    if (!word_) return;
    for (Int token : dx.ids()) {
      const Int s = sentences[token], t = steps_[token];
      drop_out(s, t, dx[token]);
      for_each_row(s, t, [&](Weight& table, Int row, Int column) {
        table.gradient.add_row(s, row, dx[token] + column);
      });
    }
  }

  // Or to a matrix of the shape of the batch's x.
  void add_gradient(Matrix to, float scale) const {
    for (Int token : dx.ids()) {
      add(to[steps_[token] * batch_.sentences + sentences[token]], dx.at(token), dx.columns(),
          scale);
    }
  }

 private:
  Int spelling_column() const { return word_->inputs() + pos_->inputs(); }

  // Visit the rows whose sum is a word's vector, each with the column at which it is added.
  template <class Visit>
  void for_each_row(Int s, Int t, Visit visit) const {
    const Int place = s * batch_.steps + t;
    if (word_->inputs()) visit(*word_, checked(batch_.words[place], word_->outputs()), 0);
    if (pos_->inputs()) {
      visit(*pos_, checked(batch_.postags[place], pos_->outputs()), word_->inputs());
    }
    for (Int i = 0, n = batch_.features; spelling_ && i < n; ++i) {
      const Int row = checked(batch_.spellings[place * n + i], spelling_->outputs());
      const float draw = batch_.spelling_keys ? uniform(batch_.spelling_keys[s], t * n + i) : 0;
      if (batch_.kept[row] > draw) visit(*spelling_, row, spelling_column());
    }
  }

  void drop_out(Int s, Int t, float* row) const {
    if (!batch_.dropout_keys) return;
    const std::uint32_t key = batch_.dropout_keys[s], n = x.columns, first = t * n;
    const float dropout = batch_.dropout, scale = 1 / (1 - dropout);
    for (std::size_t j = 0; j < n; ++j) row[j] *= uniform(key, first + j) < dropout ? 0 : scale;
  }

  Int new_input(Int s, Int t) {
    const Matrix row = x.append(1);
    if (word_) {
      row.fill(0);
      for_each_row(s, t, [&](Weight& table, Int id, Int column) {
        add(row.data + column, table.value[id], table.inputs());
      });
      drop_out(s, t, row.data);
    } else {
      row.set_row(0, batch_.x[checked(t * batch_.sentences + s, batch_.x.rows)]);
    }
    return x.rows - 1;
  }

  Int shared_input(Int s, Int t) {
    rows_.clear();
    for_each_row(s, t, [&](Weight&, Int row, Int) { rows_.push_back(row); });
    const auto [found, is_new] = known_.try_emplace(rows_, x.rows);
    return is_new ? new_input(s, t) : found->second;
  }

  Weight *const word_, *const pos_, *const spelling_;
  Batch batch_{};
  Ids steps_;                                      // by token
  std::u32string rows_;                            // a word's, as a key
  std::unordered_map<std::u32string, Int> known_;  // the inputs, by their rows
};

}  // namespace raybeam
