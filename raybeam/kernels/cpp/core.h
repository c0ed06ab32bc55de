// How threads share an update, such that its bits do not depend on how many there are.
//
// Each thread takes its share of the sentences through the search and back. A sentence's numbers
// do not depend on the others in its share. Then the threads take fixed parts of the weights, for
// which they sum the gradient in the order of the sentences, and step.
#pragma once

#include <numeric>

#include "models/parser.h"
#include "models/taggers.h"
#include "threads.h"
#include "weights/optimizer.h"

namespace raybeam {

class Core {
 public:
  Core(const Parameter* parameters, Int count, Int threads)
      : weights_(parameters, count), threads_(threads) {
    add_model();
    for (Weight& weight : weights_.all) {
      for (Gradient::Part& part : weight.gradient.parts) parts_.push_back({&weight, &part});
    }
    auto size = [](Part x) { return x.weight->is_layer * x.rows->count * x.weight->inputs(); };
    std::stable_sort(parts_.begin(), parts_.end(),  // so that no thread ends on a large one
                     [&](Part a, Part b) { return size(a) > size(b); });
  }

  Model& first_model() { return *models_[0]; }

  // Start a model on each share of a batch, and then do the work with it. Products with unpacked
  // weights round differently with the number of rows, so such a batch has only one share.
  template <class Work>
  void share_out(const Batch& batch, Int most_shares, Work work) {
    if (batch.mode.accumulating) for_each_part(sum_up);
    batch_ = batch;
    shares_ = batch.mode.packed ? std::min({threads_, batch.sentences, most_shares}) : 1;
    while (length(models_) < shares_) add_model();
    for (Weight& weight : weights_.all) weight.start(batch.mode, batch.sentences);
    if (shares_ > 1) pack_weights();
    team_.run(threads_, shares_, [&](Int number) {
      Ids share;  // the longest come first, so dealing them out in turn is fair
      for (Int s = number; s < batch.sentences; s += shares_) share.push_back(s);
      models_[number]->start(batch, share);
      work(*models_[number]);
    });
  }

  // After the backward pass, the gradient of `scale` times the summed loss goes to one of these.

  void add_gradients(float* const* targets, Matrix dx, float scale) {
    for_each_part([&](Part part) {
      sum_up(part);
      part.weight->gradient.add_to(*part.rows, part.weight->within(targets), scale);
    });
    for (Int i = 0; dx.data && i < shares_; ++i) models_[i]->inputs.add_gradient(dx, scale);
  }

  void descend(const Optimizer& optimizer, double scale) {
    auto is_factors = [&](Part part) {
      return !optimizer.means && batch_.sentences == 1 && !batch_.mode.packed &&
             part.weight->gradient.is_few_factors();
    };
    std::vector<double> squares(parts_.size());
    for_each_part([&](const Part& part) {
      const Gradient& gradient = part.weight->gradient;
      double& square = squares[&part - parts_.data()];
      if (!is_factors(part)) {
        sum_up(part), square = gradient.squared_norm(*part.rows);
      } else if (part.rows->first == 0) {
        square = gradient.squared_norm_of_factors();
      }
    });
    const double norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
    scale *= optimizer.clipping(scale * norm);
    for_each_part([&](Part part) {
      if (!is_factors(part)) {
        optimizer.update(*part.weight, *part.rows, scale);
      } else if (part.rows->first == 0) {
        part.weight->gradient.add_factors_to(part.weight->value, -optimizer.lr * scale);
      }
    });
  }

 private:
  struct Part {
    Weight* weight;
    Gradient::Part* rows;
  };

  static void sum_up(Part part) { part.weight->gradient.sum_up(*part.rows); }

  template <class Work>
  void for_each_part(Work work) {
    team_.run(batch_.mode.packed ? threads_ : 1, length(parts_), [&](Int i) { work(parts_[i]); });
  }

  void pack_weights() {
    const Int count = length(weights_.all);
    team_.run(threads_, batch_.mode.training ? 2 * count : count, [&](Int i) {
      if (Weight& weight = weights_.all[i % count]; weight.is_layer) weight.panels(i >= count);
    });
  }

  void add_model() {
    if (weights_.has("Wo.weight")) {
      models_.push_back(std::make_unique<Main>(weights_));
    } else if (weights_.has("W.weight")) {
      models_.push_back(std::make_unique<Simplified>(weights_));
    } else {
      models_.push_back(std::make_unique<Parser>(weights_));
    }
  }

  Weights weights_;
  std::vector<Part> parts_;
  std::vector<std::unique_ptr<Model>> models_;  // one for each share
  const Int threads_;
  Batch batch_{};
  Int shares_ = 1;
  Team team_;
};

}  // namespace raybeam
