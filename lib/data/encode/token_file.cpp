#include "data/encode/token_file.h"

#include <sys/mman.h>

#include <array>
#include <cstring>

namespace prefopt {
namespace {

constexpr int64_t kTokenFormat = 5;

/// An example's header. An AnswerEntry follows for each answer, each followed by any weights.
struct Entry {
  int64_t row;
  uint64_t prompt_key;
  uint64_t conversation_key;
  double weight;
  double margin;
  int64_t is_list;
  int32_t prompt;
  int32_t answer_count;
  RowKeys keys;
};

struct AnswerEntry {
  double label;
  int32_t length;
  int16_t has_weights;
  int16_t continues;
};

struct Footer {
  int64_t token_bytes;
  int64_t entry_count;
  int64_t note_bytes;
  int64_t format;
};

}  // namespace

void TokenWriter::write(std::string_view bytes) {
  checksum_.add_bytes(bytes);
  file_.write(bytes);
}

void TokenWriter::add(const Encoded& example, int64_t row, const RowKeys& keys) {
  constexpr size_t kWriteBytes = size_t{1} << 20;
  const auto put = [&](TokenSpan tokens) {
    pending_ += bytes_in(tokens);
    token_bytes_ += static_cast<int64_t>(tokens.size() * sizeof(Token));
    return static_cast<int32_t>(tokens.size());
  };
  const auto& [weight, margin, is_list] = example.facts;
  const Entry entry{
      row,    example.prompt_key, example.conversation_key, weight,
      margin, is_list ? 1 : 0,    put(example.prompt),      static_cast<int32_t>(example.answers.size()),
      keys};
  entries_ += bytes_in(std::span(&entry, 1));
  const Example view = example.view();
  for (const Answer& answer : view.answers) {
    const AnswerEntry own{answer.label, put(answer), static_cast<int16_t>(!answer.weights.empty()),
                          static_cast<int16_t>(answer.continues)};
    entries_.append(bytes_in(std::span(&own, 1))).append(bytes_in(answer.weights));
  }
  ++entry_count_;
  if (pending_.size() < kWriteBytes) return;
  write(pending_);
  pending_.clear();
}

void TokenWriter::finish(const LargeJson& notes) {
  const std::string text = notes.dump(-1, ' ', false, LargeJson::error_handler_t::replace);
  const Footer footer{token_bytes_, entry_count_, std::ssize(text), kTokenFormat};
  for (const std::string_view part :
       std::array<std::string_view, 4>{pending_, entries_, text, bytes_in(std::span(&footer, 1))})
    write(part);
  file_.write(checksum_.hex());
}

void TokenMapping::release_pages() const {
  ::madvise(const_cast<char*>(memory.get()), token_bytes, MADV_DONTNEED);  // NOLINT(*-const-cast)
}

std::optional<TokenFile> open_token_file(const File& file) {
  const int64_t checked_bytes = file.size() - static_cast<int64_t>(Digest::kDigits);
  const int64_t body_bytes = checked_bytes - static_cast<int64_t>(sizeof(Footer));
  if (body_bytes < 0) return std::nullopt;
  Footer footer{};
  file.read_at(body_bytes, &footer, sizeof footer);
  if (footer.token_bytes < 0 || footer.token_bytes > body_bytes) return std::nullopt;
  // Read the file for the checksum, since going through the mapping would leave all of it resident.
  Digest checksum;
  checksum.add_bytes(file, footer.token_bytes);
  TokenFile opened{{file.map(), footer.token_bytes}, {}, {}, checksum.hex()};
  checksum.add_bytes(file, checked_bytes, footer.token_bytes);
  const char* const start = opened.mapping.memory.get();
  if (checksum.hex() != std::string_view(start + checked_bytes, Digest::kDigits) ||
      footer.format != kTokenFormat)
    return std::nullopt;

  const auto* next = reinterpret_cast<const Token*>(start);
  const auto take = [&](int32_t count) { return TokenSpan(std::exchange(next, next + count), count); };
  const char* stored = start + footer.token_bytes;
  const auto read = [&]<class T>(T value) {
    std::memcpy(&value, std::exchange(stored, stored + sizeof value), sizeof value);
    return value;
  };
  opened.examples.resize(footer.entry_count);
  for (Example& example : opened.examples) {
    const Entry entry = read(Entry());
    example.row = entry.row;
    example.keys = entry.keys;
    example.prompt_key = entry.prompt_key;
    example.conversation_key = entry.conversation_key;
    example.prompt = take(entry.prompt);
    example.answers.resize(entry.answer_count);
    example.facts = {entry.weight, entry.margin, entry.is_list != 0};
    for (Answer& answer : example.answers) {
      const AnswerEntry own = read(AnswerEntry());
      const std::span weights(reinterpret_cast<const float*>(stored), own.has_weights != 0 ? own.length : 0);
      stored += weights.size_bytes();
      answer = {take(own.length), weights};
      answer.label = own.label;
      answer.continues = own.continues != 0;
    }
  }
  // A list whose answers stand in rows of their own is written only once the source has ended.
  if (!std::ranges::is_sorted(opened.examples, {}, &Example::row))
    std::ranges::stable_sort(opened.examples, {}, &Example::row);
  opened.notes = LargeJson::parse(std::string_view(stored, footer.note_bytes));
  return opened;
}

}  // namespace prefopt
