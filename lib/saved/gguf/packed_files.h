// The small files of a model's folder, which prefopt packs into a GGUF file so that it can run that file.

#pragma once

#include "saved/gguf/file.h"

namespace prefopt::gguf {

/// Adds files, by name, to metadata that already has the vocabulary. `tokenizer.json` is stored without the
/// tokens and merges that the vocabulary repeats.
void pack_files(std::map<std::string, std::string> files, Metadata& metadata);
std::map<std::string, std::string> unpack_files(const Reader& file);

}  // namespace prefopt::gguf
