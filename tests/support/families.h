#pragma once

#include "support/files.h"

namespace prefopt::test {

/// A case of tests/parity/families.py: its config, and what transformers made of it.
inline const Json& family_case(const std::string& name) {
  static const Json recorded = read_json_object("tests/fixtures/families.json");
  for (const Json& each : recorded["cases"]) {
    if (each["name"] == name) return each;
  }
  throw std::logic_error("no family's case is called " + name);
}

}  // namespace prefopt::test
