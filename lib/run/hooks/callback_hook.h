#pragma once

#include <functional>
#include <utility>

#include "train/hook.h"

namespace prefopt {

/// A hook that calls functions at the start of training, after each step and at the end. Each may be empty.
struct CallbackHook final : Hook {
  using Callback = std::function<void()>;
  explicit CallbackHook(Callback its_start, Callback its_step = {}, Callback its_finish = {})
      : start(std::move(its_start)), step(std::move(its_step)), finish(std::move(its_finish)) {}
  void on_start() override { start(); }
  void on_step(const StepReport& /*report*/) override {
    if (step) step();
  }
  void on_finish() override {
    if (finish) finish();
  }

  Callback start;
  Callback step;
  Callback finish;
};

}  // namespace prefopt
