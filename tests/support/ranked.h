#pragma once

#include "data/example.h"

namespace prefopt::test {

/// Three pairs that rank three answers to one prompt, with another prompt's pair among them.
inline std::vector<Encoded> ranked() {
  return {{{1, 2}, {{3, 4}, {5, 6, 7}}, 1},
          {{9}, {{3, 4}, {8}}, 2},
          {{1, 2}, {{3, 4}, {8, 9}}, 1},
          {{1, 2}, {{5, 6, 7}, {8, 9}}, 1}};
}

}  // namespace prefopt::test
