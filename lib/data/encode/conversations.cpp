#include "data/encode/conversations.h"

#include "base/crypto/hash.h"
#include "base/error.h"
#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

constexpr std::string_view kConversationsHeading = "prefopt conversations, format 1\n";

std::string opening_of(const Row& row) {
  if (row.form == Row::Form::ids) return dump_json(row.prompt);
  const bool is_text = row.form == Row::Form::text;
  if (is_text && !is_transcript(row.prompt)) return row.prompt;
  const Json turns = is_text ? parse_transcript(row.prompt) : Json();
  for (const Json& message : is_text ? turns : row.prompt) {
    if (has_role(message, "user")) return content_of(message);
  }
  return dump_json(row.prompt);
}

}  // namespace

uint64_t conversation_key(const Row& row) {
  const std::string opening = fold_text(opening_of(row));
  return fingerprint(std::as_bytes(std::span(opening)));
}

Conversations::Conversations(std::vector<uint64_t> keys) : keys_(std::move(keys)) {
  std::ranges::sort(keys_);
  keys_.erase(std::ranges::unique(keys_).begin(), keys_.end());
}

Conversations::Conversations(const fs::path& path) {
  if (!fs::exists(path)) return;
  const File file(path, File::Mode::read);
  const int64_t size = file.size() - std::ssize(kConversationsHeading);
  std::string heading(size < 0 ? 0 : kConversationsHeading.size(), '\0');
  file.read_at(0, heading.data(), std::ssize(heading));
  if (heading != kConversationsHeading || size % int64_t{sizeof(uint64_t)} != 0)
    throw InputError("{} is damaged, or a later prefopt wrote it; restore it, or upgrade prefopt",
                     path.string());
  keys_.resize(size / sizeof(uint64_t));
  file.read_at(std::ssize(heading), keys_.data(), size);
}

std::string Conversations::bytes() const {
  return std::string(kConversationsHeading).append(bytes_in(std::span(keys_)));
}

void Conversations::add(const Conversations& other) {
  std::vector<uint64_t> both;
  std::ranges::set_union(keys_, other.keys_, std::back_inserter(both));
  keys_ = std::move(both);
}

bool Conversations::contains(uint64_t key) const { return std::ranges::binary_search(keys_, key); }

}  // namespace prefopt
