// One step of SGD or AdamW. This mirrors `RunOptimizer` in training/optimization.py, whose state it
// works on.
#pragma once

#include "weight.h"

namespace raybeam {

struct Optimizer {
  double lr, clip_norm, weight_decay, beta1, beta2, eps, row_rate;
  Int step;  // from 1
  // Adam's moments, by parameter; null for SGD. A sparse table has no mean, and one sum of squares
  // for each row.
  float *const *means, *const *squares;

  // The factor by which torch.nn.utils.clip_grad_norm_ would scale a gradient.
  double clipping(double norm) const { return std::min(clip_norm / (norm + 1e-6), 1.0); }

  // The gradient is `scale` times the part's sum.
  void update(Weight& weight, Gradient::Part& part, double scale) const {
    if (!means) return weight.gradient.add_to(part, weight.value, -lr * scale);
    means[weight.parameter] ? adam(weight, part, scale) : adagrad(weight, part, scale);
  }

 private:
  void adam(Weight& weight, Gradient::Part& part, float scale) const {
    const float kept = 1 - lr * weight_decay, rate = lr / (1 - std::pow(beta1, step));
    const float correction = 1 / std::sqrt(1 - std::pow(beta2, step)), floor = eps;
    const float new_mean = 1 - beta1, new_square = 1 - beta2;
    for (Int row = part.first; row < part.first + part.count; ++row) {
      const float* __restrict sum = weight.gradient.sum(part, row);
      float* __restrict value = weight.value[row];
      float* __restrict mean = weight.within(means)[row];
      float* __restrict square = weight.within(squares)[row];
      for (Int j = 0, n = weight.inputs(); j < n; ++j) {
        const float g = scale * sum[j];
        mean[j] += new_mean * (g - mean[j]);
        square[j] += new_square * (g * g - square[j]);
        value[j] = kept * value[j] - rate * mean[j] / (std::sqrt(square[j]) * correction + floor);
      }
    }
  }

  void adagrad(Weight& weight, Gradient::Part& part, double scale) const {
    const Int n = weight.inputs();
    for (Int row : part.rows) {
      const float* sum = weight.gradient.sum(part, row);
      const float total = squares[weight.parameter][row] += scale * scale * dot(sum, sum, n) / n;
      add(weight.value[row], sum, n, -lr * row_rate * scale / (std::sqrt(total) + eps));
    }
  }
};

}  // namespace raybeam
