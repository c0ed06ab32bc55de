// The functions that Python calls. library.py declares the same types and signatures.
#include "core.h"

#include "search/rollout.h"

using namespace raybeam;

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED bool raybeam_knows(const char* strategy, const char* loss) {
  return kStrategies.count(strategy) && kLosses.count(loss);
}

EXPORTED Core* raybeam_create(const Parameter* parameters, Int count, Int threads) {
  Core* core = nullptr;
  outside_python([&] { core = new Core(parameters, count, threads); });
  return core;
}

EXPORTED void raybeam_destroy(Core* core) { delete core; }

// With under four hypotheses, a product only waits for its weights, and so takes no less time.
static Int most_shares(const Batch& batch, const Search& search) {
  return divide_up(batch.sentences * search.beam_size, 4);
}

// A whole search. In training, the backward pass follows at once.

EXPORTED void raybeam_roll_out(Core* core, const Batch* batch, const Search* search,
                               const Training* training, const Matrix* totals) {
  outside_python([&] {
    core->share_out(*batch, most_shares(*batch, *search), [&](Model& model) {
      rollout(model, *batch, *search, *training, *totals);
      model.backward();
    });
  });
}

EXPORTED void raybeam_n_best(Core* core, const Batch* batch, const Search* search,
                             const Matrix* scores, Int* moves, Int steps) {
  outside_python([&] {
    core->share_out(*batch, most_shares(*batch, *search),
                    [&](Model& model) { decode(model, *batch, *search, *scores, moves, steps); });
  });
}

// Or one step at a time, for a search in Python.

EXPORTED void raybeam_start(Core* core, const Batch* batch) {
  outside_python([&] { core->share_out(*batch, 1, [](Model&) {}); });
}

EXPORTED void raybeam_score(Core* core, const Matrix* to) {
  outside_python([&] {
    const Matrix outputs = core->first_model().score();
    if (outputs.rows != to->rows) throw std::invalid_argument("These are another step's scores.");
    for (Int row = 0; row < outputs.rows; ++row) to->set_row(row, outputs[row]);
  });
}

// `parents` and `moves` are [sentences, k], and a parent is a slot in a beam of `width`.
EXPORTED void raybeam_advance(Core* core, const Int* parents, const Int* moves, Int sentences,
                              Int width, Int k) {
  outside_python([&] {
    Model& model = core->first_model();
    for (Int i = 0; i < sentences * k; ++i) {
      const Int row = i / k * width + checked(parents[i], width);
      model.extend(checked(model.first_hypothesis() + row, length(model.hypotheses)), moves[i]);
    }
    model.advance();
  });
}

// Take in the gradient of the outputs of the hypotheses from `first` on.
EXPORTED void raybeam_receive(Core* core, Int first, const Matrix* d_outputs) {
  outside_python([&] {
    Model& model = core->first_model();
    for (Int row = 0; row < d_outputs->rows; ++row) {
      const float* d = (*d_outputs)[row];
      const Int used = model.moves - std::count(d, d + model.moves, 0.0f);
      if (16 * used > model.moves) {
        add(model.output_gradient(first + row), d, model.moves);
        continue;
      }
      for (Int move = 0; used > 0 && move < model.moves; ++move) {
        if (d[move] != 0) model.add_output_gradient(first + row, move, d[move]);
      }
    }
  });
}

EXPORTED void raybeam_backward(Core* core) {
  outside_python([&] { core->first_model().backward(); });
}

// After either, the gradient of `scale` times the summed loss is handed over, or used for a step.

EXPORTED void raybeam_add_gradients(Core* core, float* const* targets, const Matrix* dx,
                                    float scale) {
  outside_python([&] { core->add_gradients(targets, *dx, scale); });
}

EXPORTED void raybeam_descend(Core* core, const Optimizer* optimizer, double scale) {
  outside_python([&] { core->descend(*optimizer, scale); });
}
