#include "fuzz/targets.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/text/unicode.h"
#include "config/options/config_file.h"
#include "data/readers/readers.h"
#include "data/readers/records.h"
#include "data/rows/row.h"
#include "data/text/chat_template.h"
#include "data/text/tokenizers/vocabulary.h"
#include "formats/pickle.h"
#include "formats/safetensors_header.h"
#include "formats/shards.h"

namespace prefopt::test {
namespace {

/// The bytes as a file that lives in memory.
fs::path as_file(std::string_view bytes) {
  static const fs::path path = fmt::format("/proc/self/fd/{}", ::memfd_create("input", 0));
  File(path, File::Mode::write).write(bytes);
  return path;
}

void jinja(std::string_view bytes) {
  static const Json messages = Json::parse(R"([{"role": "system", "content": " Be brief. "},
      {"role": "user", "content": "Héllo"}, {"role": "assistant", "content": "<think>a</think>b",
       "tool_calls": [{"function": {"name": "f", "arguments": {"x": [1, 2.5, null]}}}]}])");
  if (!is_utf8(bytes)) return;  // A file's reader refuses these.
  const ChatTemplate chat({"template", std::string(bytes), {}}, {{"eos_token", "</s>"}}, 0);
  if (!is_utf8(chat.render(messages, true))) throw std::logic_error("a render is not UTF-8");
}

void tokenizer(std::string_view bytes) {
  const auto vocabulary = read_tokenizer_json(as_file(bytes));
  EncodedParts known;
  for (const Token id : vocabulary->encode("<s> ab  abab 12\n你é e\u0301<m> a", "12", known))
    (void)vocabulary->bytes_of(id);
}

void check_entries(const TensorEntries& entries, int64_t file_bytes) {
  for (const auto& [name, entry] : entries) {
    if (entry.begin < 0 || entry.end < entry.begin || entry.end > file_bytes)
      throw std::logic_error("a tensor lies outside its file");
  }
}

void safetensors(std::string_view bytes) {
  check_entries(read_safetensors_header(File(as_file(bytes), File::Mode::read)), std::ssize(bytes));
}

void pickle(std::string_view bytes) {
  constexpr int64_t kStorageBytes = 4096;
  check_entries(read_pickled_tensors(bytes, [](const std::string&) { return ByteRange{0, kStorageBytes}; }),
                kStorageBytes);
}

void rows(std::string_view bytes) {
  const RowOptions options{{}, static_cast<Needs>(bytes.size() % 5), bytes.size() % 2 != 0};
  const auto reader = open_text_records(as_file(bytes), "rows", options.columns);
  while (const auto record = reader->next()) {
    try {
      parse_row(record->parse(), options, reader->has_text_cells());
    } catch (const InputError&) {
      continue;  // as data.on_bad_row=skip does
    }
  }
}

/// With the name of a CSV file, and columns of the user's choice for every other input.
void table(std::string_view bytes) {
  const Columns columns =
      bytes.size() % 2 == 0
          ? Columns()
          : Columns{{{Role::prompt, {"q"}}, {Role::chosen, {"a"}}, {Role::rejected, {"b"}}}};
  const auto reader =
      read_table(std::make_unique<LineReader>(as_file(bytes), kMaxRowBytes), "rows.csv", columns);
  while (const auto record = reader->next()) {
    try {
      parse_row(record->parse(), {columns}, true);
    } catch (const InputError&) {
      continue;
    }
  }
}

/// A config, and after a zero byte an override. Whatever is accepted must resolve to a config that reads as
/// itself.
void config(std::string_view bytes) {
  const size_t end = bytes.find('\0');
  std::vector<std::string> overrides{"output.dir=run"};
  if (end != std::string_view::npos) overrides.emplace_back(bytes.substr(end + 1));
  const std::string resolved = resolved_yaml(load_config(as_file(bytes.substr(0, end)), overrides));
  try {
    if (resolved_yaml(load_config(as_file(resolved))) == resolved) return;
  } catch (const InputError& error) {
    throw std::logic_error(fmt::format("a resolved config is refused: {}", error.what()));
  }
  throw std::logic_error("a resolved config reads as another");
}

/// A folder of shards, whose files have "NEXT FILE" between them.
void shards(std::string_view bytes) {
  struct Folder {
    fs::path path = fs::temp_directory_path() / fmt::format("prefopt-shards-{}", ::getpid());
    ~Folder() {
      std::error_code ignored;
      fs::remove_all(path, ignored);
    }
  };
  const Folder folder;
  fs::create_directory(folder.path);
  constexpr std::string_view kBetween = "NEXT FILE";
  for (int rank = 0; !bytes.empty(); ++rank) {
    const std::string_view file = bytes.substr(0, bytes.find(kBetween));
    File(folder.path / shard_name(rank), File::Mode::write).write(file);
    bytes.remove_prefix(std::min(file.size() + kBetween.size(), bytes.size()));
  }
  const Shards opened(folder.path);
  for (const TensorInfo& tensor : opened.tensors()) {
    std::vector<char> values(tensor.bytes());
    opened.read(tensor.name, 0, tensor.elements(), values.data());
    opened.read(tensor.name, tensor.elements() / 3, tensor.elements() / 2, values.data());
  }
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> targets{
      {"jinja", jinja}, {"tokenizer", tokenizer}, {"safetensors", safetensors}, {"pickle", pickle},
      {"rows", rows},   {"csv", table},           {"config", config},           {"shards", shards}};
  return targets;
}

}  // namespace prefopt::test
