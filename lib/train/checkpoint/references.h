#pragma once

#include "data/dataset.h"

// The reference's scores as safetensors. For each side of the data, "<side>.examples" holds the places of the
// examples that have been scored, and "<side>.logps" a row for each of them.
namespace prefopt {

int64_t count_scored(const Dataset& data);
std::string serialize_references(const Dataset& data);
void read_references(const fs::path& path, Dataset& data);

}  // namespace prefopt
