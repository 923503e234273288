#include "params/layout.h"

#include "base/arithmetic.h"

namespace prefopt {

void Layout::add_joined(std::vector<Parameter> parts) {
  for (Parameter& part : parts) {
    part.offset = size_;
    size_ += part.size();
    places_.emplace(part.name, parameters_.size());
    parameters_.push_back(std::move(part));
  }
  size_ = round_up(size_, kAlignment);
}

const Parameter* Layout::find(const std::string& name) const {
  const auto found = places_.find(name);
  return found == places_.end() ? nullptr : &parameters_[found->second];
}

int64_t Layout::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.size();
  return count;
}

std::vector<std::pair<int64_t, int64_t>> Layout::filled() const {
  std::vector<std::pair<int64_t, int64_t>> stretches;
  for (const Parameter& parameter : parameters_) {
    if (parameter.kind == Parameter::Kind::buffer) continue;
    if (stretches.empty() || stretches.back().second != parameter.offset)
      stretches.emplace_back(parameter.offset, parameter.offset);
    stretches.back().second += parameter.size();
  }
  return stretches;
}

std::vector<Span> Layout::spans() const {
  std::vector<Span> spans;
  for (const Parameter& parameter : parameters_) {
    const bool decays = parameter.kind == Parameter::Kind::matrix || parameter.kind == Parameter::Kind::scale;
    if (!spans.empty() && spans.back().decays == decays) continue;
    if (!spans.empty()) spans.back().size = parameter.offset - spans.back().begin;
    spans.push_back({parameter.offset, size_ - parameter.offset, decays});
  }
  return spans;
}

}  // namespace prefopt
