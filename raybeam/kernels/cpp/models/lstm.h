// An LSTM over a forest, one level at a time. Hypotheses form a tree, and an encoder's words a
// chain. The roots' state is zero, and every other node has a parent in the level before.
#pragma once

#include "inputs.h"

namespace raybeam {

// As torch.nn.LSTM, whose gates are input, forget, cell and output. Its second bias is not trained.
class Lstm {
 public:
  Buffer h;       // [nodes, hidden]
  SparseRows dh;  // by node, for the caller to fill

  Lstm(Weights& weights, const std::string& name, const std::string& suffix = "")
      : input_(weights.layer(name + ".weight_ih" + suffix)),
        recurrent_(weights.layer(name + ".weight_hh" + suffix)),
        bias_(weights[name + ".bias_ih" + suffix]),
        fixed_bias_(weights.value(name + ".bias_hh" + suffix)[0]) {}

  Int hidden() const { return recurrent_.inputs(); }

  // Training keeps the gates. Where nodes share no inputs, they take the place of those.
  void start(bool training, Int roots, bool shares_inputs) {
    in_place_ = training && !shares_inputs, own_gates_ = training && shares_inputs;
    from_input_.reset(0, 4 * hidden());
    gates_.reset(roots, 4 * hidden());
    h.reset(roots, hidden()).fill(0);
    c_.reset(roots, hidden()).fill(0);
    dh.reset(hidden());
    nodes_.assign(roots, {-1, -1});
    levels_ = {0, roots};
    add(bias_.as_bias(biases_.reset(1, 4 * hidden()))[0], fixed_bias_, 4 * hidden());
  }

  // Inputs are numbered in the order of these calls. Nodes that share one share its product.
  void add_inputs(Matrix x) {
    const Matrix sums = from_input_.append(x.rows);
    for (Int i = 0; i < x.rows; ++i) sums.set_row(i, biases_[0]);
    input_.forward(x, sums);
  }

  // Add a node to the next level, and return its number.
  Int add_node(Int parent, Int input_number) {
    nodes_.push_back({parent, input_number});
    return length(nodes_) - 1;
  }

  // Compute the nodes that were added. Siblings share their parent's recurrent product.
  void finish_level() {
    const Int first = levels_.back(), count = length(nodes_) - first;
    from_parent_.reset(gates_.columns);
    for (Int node = first; node < first + count; ++node) from_parent_.place(parent(node));
    if (levels_.size() > 2) {
      recurrent_.forward(parents_h_.gather(h, from_parent_.ids()), from_parent_.stored());
    }
    h.append(count), c_.append(count);
    if (own_gates_) gates_.append(count);
    for (Int node = first; node < first + count; ++node) cell_forward(node);
    levels_.push_back(first + count);
  }

  // Given all inputs and their sentences, add to their gradient. Only the nodes that have a
  // gradient, and their ancestors, are visited.
  void backward(Matrix x, const Ids& sentences, SparseRows& dx) {
    dc_.reset(h.columns);
    by_parent_.reset(gates_.columns, h.rows), by_input_.reset(gates_.columns, x.rows);
    for (Int level = length(levels_) - 2; level > 0; --level) {
      const Int done = length(by_parent_.ids());
      for (Int node = levels_[level]; node < levels_[level + 1]; ++node) {
        if (!dh.has(node)) continue;
        const float* d_gates = cell_backward(node);
        by_input_.add(nodes_[node].input, d_gates);
        if (level > 1) by_parent_.add(parent(node), d_gates);
      }
      recurrent_.propagate(by_parent_, done, dh);
    }
    Ids by_node(nodes_.size());
    for (Int node : by_parent_.ids()) by_node[node] = sentences[nodes_[node].input];
    recurrent_.note_gradient(h, by_node, by_parent_);
    input_.backward(x, sentences, by_input_, dx);
    bias_.backward_as_bias(sentences, by_input_);
  }

 private:
  Int parent(Int node) const { return nodes_[node].parent; }

  float* gates_of(Int node) const {
    return in_place_ ? from_input_[nodes_[node].input] : gates_[own_gates_ ? node : 0];
  }

  void cell_forward(Int node) {
    const Int n = h.columns;
    const float *a = from_input_[nodes_[node].input], *b = from_parent_[parent(node)];
    float* gates = gates_of(node);
    for (Int gate = 0; gate < 4; ++gate) {
      for (Int j = gate * n, left = n; left > 0; j += kLanes, left -= kLanes) {
        const Vector z = load(a + j, left) + load(b + j, left);
        store(gates + j, left, gate == 2 ? tanh(z) : sigmoid(z));
      }
    }
    const float* parent_c = c_[parent(node)];
    float *new_c = c_[node], *new_h = h[node];
    for (Int j = 0, left = n; left > 0; j += kLanes, left -= kLanes) {
      const auto [i, f, g, o] = load_gates(gates + j, n, left);
      const Vector c = f * load(parent_c + j, left) + i * g;
      store(new_c + j, left, c);
      store(new_h + j, left, o * tanh(c));
    }
  }

  // Adds to the gradient of the parent's cell, and replaces the gates by their gradient before
  // activation.
  const float* cell_backward(Int node) {
    const Int n = h.columns;
    dc_.place(node);
    float *d_parent_c = dc_[parent(node)], *d_gates = gates_of(node);
    const float *c = c_[node], *parent_c = c_[parent(node)];
    const float *d_out = dh[node], *d_later_c = dc_[node];
    for (Int j = 0, left = n; left > 0; j += kLanes, left -= kLanes) {
      const auto [i, f, g, o] = load_gates(d_gates + j, n, left);
      const Vector tanh_c = tanh(load(c + j, left)), d = load(d_out + j, left);
      const Vector dc = load(d_later_c + j, left) + d * o * (1.0f - tanh_c * tanh_c);
      store(d_gates + j, left, dc * g * i * (1.0f - i));
      store(d_gates + j + n, left, dc * load(parent_c + j, left) * f * (1.0f - f));
      store(d_gates + j + 2 * n, left, dc * i * (1.0f - g * g));
      store(d_gates + j + 3 * n, left, d * tanh_c * o * (1.0f - o));
      store(d_parent_c + j, left, load(d_parent_c + j, left) + dc * f);
    }
    return d_gates;
  }

  struct Gates {
    Vector i, f, g, o;
  };
  static INLINE Gates load_gates(const float* at, Int n, Int left) {
    return {load(at, left), load(at + n, left), load(at + 2 * n, left), load(at + 3 * n, left)};
  }

  struct Links {
    Int parent, input;
  };
  Weight &input_, &recurrent_, &bias_;
  const float* const fixed_bias_;
  std::vector<Links> nodes_;
  Ids levels_;         // level t has the nodes from levels_[t] up to levels_[t + 1]
  Buffer from_input_;  // by input
  Buffer gates_, c_;   // by node
  Buffer biases_, parents_h_;
  SparseRows from_parent_, dc_;
  RowSums by_parent_, by_input_;  // the gradient of the gates
  bool in_place_ = false, own_gates_ = false;
};

// One direction of a BiLSTM, and a layer over its outputs. Level t holds each sentence's t-th word
// from that side.
class Direction {
 public:
  Direction(Weights& weights, bool leftward, Weight& layer)
      : lstm_(weights, leftward ? "encoder.leftward" : "encoder.rightward", "_l0"),
        leftward_(leftward),
        layer_(layer) {}

  // Add the layer's outputs to y, which has a row for each token.
  void forward(const Inputs& inputs, bool training, Matrix y) {
    lstm_.start(training, 1, false);
    lstm_.add_inputs(inputs.x);
    node_.resize(y.rows);
    for (Int t = 0, done = 0; done < y.rows; ++t) {
      for (Int s = 0; s + 1 < length(inputs.first_token); ++s) {
        if (t >= inputs.words(s)) continue;
        const Int token = inputs.first_token[s] + (leftward_ ? inputs.words(s) - 1 - t : t);
        const Int before = t == 0 ? 0 : node_[leftward_ ? token + 1 : token - 1];
        node_[token] = lstm_.add_node(before, inputs.input[token]), ++done;
      }
      lstm_.finish_level();
    }
    layer_.forward(h_.gather(lstm_.h, node_), y);
  }

  void backward(const SparseRows& dy, Inputs& inputs) {
    dh_.reset(h_.columns);
    layer_.backward(h_, inputs.sentences, dy, dh_);
    for (Int token : dh_.ids()) add(lstm_.dh[node_[token]], dh_[token], h_.columns);
    lstm_.backward(inputs.x, inputs.sentences, inputs.dx);
  }

 private:
  Lstm lstm_;
  const bool leftward_;
  Weight& layer_;
  Ids node_;  // by token, as are these
  Buffer h_;
  SparseRows dh_;
};

}  // namespace raybeam
