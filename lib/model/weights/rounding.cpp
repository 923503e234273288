#include "model/weights/rounding.h"

#include <fmt/format.h>

#include <cmath>

namespace prefopt {

void Rounding::add(const at::Tensor& trained, const at::Tensor& start) {
  const at::Tensor after = trained.reshape(-1);
  const at::Tensor before = start.reshape(-1);
  for (int64_t first = 0; first < after.numel(); first += kPieceElements) {
    const at::Tensor piece = after.slice(0, first, first + kPieceElements).cpu();
    update_squares_ +=
        std::pow(piece.sub(before.slice(0, first, first + kPieceElements)).norm().item<double>(), 2);
    error_squares_ += std::pow(piece.sub(piece.to(type_.scalar)).norm().item<double>(), 2);
  }
}

double Rounding::error() const {
  return update_squares_ > 0 ? std::sqrt(error_squares_ / update_squares_) : 0;
}

std::string Rounding::describe() const {
  if (!is_known_)
    return fmt::format(
        "rounding to {} may undo the training, which cannot be measured now that the starting weights cannot "
        "be read",
        type_.in_option);
  return fmt::format("rounding to {} adds an error of {:.0f}% of the training's update", type_.in_option,
                     100 * error());
}

}  // namespace prefopt
