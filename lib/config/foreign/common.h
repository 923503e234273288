#pragma once

#include "config/foreign/translation.h"

// What the trainers that build on Hugging Face's libraries have in common.
namespace prefopt::foreign {

/// The Source for a data set's hub id or a path.
Source source_named(const std::string& name, const std::string& split, const std::string& subset = "");
void set_sources(Translation& translation, std::string_view ours, const std::vector<Source>& all,
                 std::string_view names);

/// The texts of a list, of a map's keys and values in turn, or of one text.
std::vector<std::string> words_of(const YAML::Node& node);
/// A map's member as text; empty if it is absent or not a scalar.
std::string word_in(const YAML::Node& map, const char* key);

/// Imports the batch size: per-device size × accumulation steps × ranks, if a launcher's settings give them.
void carry_batch(Translation& translation, std::string_view per_device, double its_default,
                 std::string_view accumulation, double default_accumulation = 1);

/// Imports a transformers learning-rate scheduler. Returns whether it warms up.
bool carry_scheduler(Translation& translation, std::string_view names, const std::string& its_default);

/// Imports a count, unless it is 0 or less, which means unset.
void carry_positive(Translation& translation, std::string_view ours, std::string_view names);

}  // namespace prefopt::foreign
