#include "train/dist/failure.h"

#include <c10/util/Exception.h>

#include <sstream>

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "base/error.h"
#include "model/device/memory.h"

namespace prefopt {
namespace {

constexpr const char* kMemoryAdvice =
    "out of memory; lower training.micro_batch_tokens, or set training.gradient_checkpointing=true (for "
    "`generate` and `compare`, lower --batch-size or --max-tokens)";

template <class Error>
bool is_a(const std::exception& error) {
  return dynamic_cast<const Error*>(&error) != nullptr;
}

}  // namespace

Failure Failure::of(const std::exception& error) {
  if (is_a<Stopped>(error)) return {kStopped, error.what()};
  if (is_a<InputError>(error)) return {kWrongInput, error.what()};
  if (is_a<std::bad_alloc>(error)) return {kFailed, kMemoryAdvice};
  const auto* libtorch = dynamic_cast<const c10::Error*>(&error);
  if (libtorch == nullptr) return {kFailed, error.what()};
  const std::string cause = libtorch->what_without_backtrace();
  return {kFailed, is_out_of_memory(error) ? fmt::format("{}\n{}", kMemoryAdvice, cause) : cause};
}

std::string Failure::on_one_line() const {
  std::string joined;
  std::istringstream words(message);
  for (std::string word; words >> word;) joined += (joined.empty() ? "" : " ") + word;
  return joined;
}

void Failure::show() const { status == kStopped ? notice(message) : show_error(message); }

}  // namespace prefopt
