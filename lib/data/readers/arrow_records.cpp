#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/byte_size.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/properties.h>

#include <numeric>

#include "base/json/json_builder.h"
#include "base/text/unicode.h"
#include "data/readers/arrow_pool.h"
#include "data/readers/readers.h"
#include "data/rows/shapes.h"

namespace prefopt {
namespace {

/// Whether a column is decoded. A judge gets all of a prompt's columns, and other runs only the usable ones.
bool is_loaded(const std::string& name, const WantedColumns& columns) {
  return columns.only_prompts || is_used_column(name, columns);
}

/// Whether a column of strings is short enough to hold a word of feedback, and so is read whatever its name.
bool holds_words(int64_t bytes, int64_t rows) { return bytes <= 4096 + 32 * rows; }

int64_t bytes_of_leaf(const parquet::FileMetaData& metadata, int leaf) {
  int64_t bytes = 0;
  for (int group = 0; group < metadata.num_row_groups(); ++group)
    bytes += std::clamp<int64_t>(metadata.RowGroup(group)->ColumnChunk(leaf)->total_uncompressed_size(), 0,
                                 INT32_MAX);
  return bytes;
}

/// The names of 0 and 1 in each column of thumbs that `datasets` has stored as a ClassLabel.
Json class_names_in(const arrow::Schema& schema, const WantedColumns& columns) {
  Json named = Json::object();
  const int index =
      schema.metadata() && !columns.only_prompts ? schema.metadata()->FindKey("huggingface") : -1;
  if (index < 0) return named;
  const Json notes = unpacked(schema.metadata()->value(index));
  for (const auto& [column, feature] : member(member(notes, "info"), "features").items()) {
    const Json& names = member(feature, "names");
    if (names.is_array() && names.size() == 2 && is_label_column(column, columns)) named[column] = names;
  }
  return named;
}

using Batch = std::shared_ptr<arrow::RecordBatch>;

constexpr int64_t kBatchRows = 32;

/// The base limit on decoded bytes, which fits a batch of the largest rows. The limit grows with the file's
/// size, for writers that made large pages and batches.
constexpr int64_t kDecodedBytes = int64_t{1} << 30;
constexpr int64_t kDecodedBytesForEach = 16;

void check(const arrow::Status& status) {
  if (BoundedPool::instance().take_refusal()) {
    throw InputError(
        "a few of its rows unpack to more than the limit of 1 GiB and {} times the file's size; a row may "
        "have {} MiB, so remove the larger ones, or write the file in smaller batches",
        kDecodedBytesForEach, kMaxRowBytes >> 20);
  }
  if (status.IsOutOfMemory()) throw std::bad_alloc();
  if (!status.ok())
    throw InputError("the file is cut off or damaged ({:.200}); copy or download it again", status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

/// Converts an Arrow row to the JSON that it would be in a JSONL file, within the same limits.
class Converter {
 public:
  Json row(const arrow::RecordBatch& batch, int64_t index, Json object) {
    for (int column = 0; column < batch.num_columns(); ++column)
      object[batch.column_name(column)] = cell(*batch.column(column), index, 1);
    return object;
  }

 private:
  void spend(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMaxRowBytes)
      throw InputError("the row is larger than the limit of {} MiB", kMaxRowBytes >> 20);
  }

  std::string text(std::string_view value) {
    spend(value.size());
    if (!is_utf8(value)) throw InputError("a string is not valid UTF-8");
    return std::string(value);
  }

  template <class Array>
  Json string(const arrow::Array& array, int64_t index) {
    const std::string_view value = static_cast<const Array&>(array).GetView(index);
    // Older writers store text as bytes. Other bytes, such as an image's, are of no use here.
    return arrow::is_binary(array.type_id()) && !is_utf8(value) ? Json() : Json(text(value));
  }

  template <class Array>
  Json list(const arrow::Array& array, int64_t index, int depth) {
    const auto& lists = static_cast<const Array&>(array);
    Json items = Json::array();
    for (int64_t item = 0; item < lists.value_length(index); ++item)
      items.push_back(cell(*lists.values(), lists.value_offset(index) + item, depth + 1));
    return items;
  }

  /// Converts a struct, dropping the nulls that Arrow gives absent fields: templates can tell the two apart.
  Json object(const arrow::StructArray& array, int64_t index, int depth) {
    JsonMembers fields;
    for (int field = 0; field < array.num_fields(); ++field) {
      const std::string& name = array.type()->field(field)->name();
      Json value = cell(*array.field(field), index, depth + 1);
      if (!value.is_null() || name == "content") fields.emplace_back(text(name), std::move(value));
    }
    return make_object(std::move(fields));
  }

  Json scalar(const arrow::Array& array, int64_t index) {
    const std::string spelling = checked(array.GetScalar(index))->ToString();
    if (array.type_id() == arrow::Type::DOUBLE)
      return static_cast<const arrow::DoubleArray&>(array).Value(index);
    const bool literal = arrow::is_numeric(array.type_id()) || array.type_id() == arrow::Type::BOOL;
    if (!literal) return is_utf8(spelling) ? Json(text(spelling)) : Json();
    return Json::accept(spelling) ? Json::parse(spelling) : Json();
  }

  Json cell(const arrow::Array& array, int64_t index, int depth) {
    spend(2);
    if (depth > kMaxJsonDepth) throw InputError("nested deeper than the limit of {}", kMaxJsonDepth);
    if (array.IsNull(index)) return nullptr;
    switch (array.type_id()) {
      case arrow::Type::STRING:
      case arrow::Type::BINARY:
        return string<arrow::BinaryArray>(array, index);
      case arrow::Type::LARGE_STRING:
      case arrow::Type::LARGE_BINARY:
        return string<arrow::LargeBinaryArray>(array, index);
      case arrow::Type::STRING_VIEW:
        return string<arrow::BinaryViewArray>(array, index);
      case arrow::Type::INT32:
        return static_cast<const arrow::Int32Array&>(array).Value(index);
      case arrow::Type::INT64:
        return static_cast<const arrow::Int64Array&>(array).Value(index);
      case arrow::Type::LIST:
        return list<arrow::ListArray>(array, index, depth);
      case arrow::Type::LARGE_LIST:
        return list<arrow::LargeListArray>(array, index, depth);
      case arrow::Type::FIXED_SIZE_LIST:
        return list<arrow::FixedSizeListArray>(array, index, depth);
      case arrow::Type::MAP: {
        JsonMembers entries;
        for (const Json& entry : list<arrow::ListArray>(array, index, depth)) {
          const Json& key = entry.front();
          entries.emplace_back(key.is_string() ? key.get<std::string>() : key.dump(),
                               entry.size() > 1 ? entry.back() : Json());
          if (entries.size() > kMaxJsonKeys)
            throw InputError("a map has more than the limit of {} keys", kMaxJsonKeys);
        }
        return make_object(std::move(entries));
      }
      case arrow::Type::STRUCT:
        return object(static_cast<const arrow::StructArray&>(array), index, depth);
      case arrow::Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        return cell(*coded.dictionary(), coded.GetValueIndex(index), depth + 1);
      }
      case arrow::Type::EXTENSION: {
        const auto& extended = static_cast<const arrow::ExtensionArray&>(array);
        Json stored = cell(*extended.storage(), index, depth + 1);
        const bool is_json =
            extended.extension_type()->extension_name() == "arrow.json" && stored.is_string();
        return is_json ? parse_json(stored.get_ref<const std::string&>()) : stored;
      }
      default:
        return scalar(array, index);
    }
  }

  size_t bytes_ = 0;
};

/// Opens a file as a function that returns each batch in turn, then null. Skipped columns go into `unread`.
std::function<Batch()> open_batches(const fs::path& path, ArrowFormat format, const WantedColumns& columns,
                                    Json& unread) {
  BoundedPool& pool = BoundedPool::instance();
  const auto file = checked(arrow::io::ReadableFile::Open(path.string(), &pool));
  pool.allow(kDecodedBytes + kDecodedBytesForEach * checked(file->GetSize()));
  arrow::ipc::IpcReadOptions options;
  options.memory_pool = &pool;
  options.use_threads = false;
  if (format == ArrowFormat::stream) {
    return [reader = checked(arrow::ipc::RecordBatchStreamReader::Open(file, options))] {
      return checked(reader->Next());
    };
  }
  if (format == ArrowFormat::file) {
    return [reader = checked(arrow::ipc::RecordBatchFileReader::Open(file, options)), index = 0]() mutable {
      return index < reader->num_record_batches() ? checked(reader->ReadRecordBatch(index++)) : nullptr;
    };
  }
  // Read page by page: one row group may be the whole file.
  parquet::ReaderProperties pages(&pool);
  pages.enable_buffered_stream();
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batching;
  batching.set_batch_size(kBatchRows);
  batching.set_pre_buffer(false);
  batching.set_arrow_extensions_enabled(true);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.Open(file, pages));
  const std::shared_ptr<parquet::arrow::FileReader> owner =
      checked(builder.memory_pool(&pool)->properties(batching)->Build());
  const auto metadata = owner->parquet_reader()->metadata();
  std::vector<int> leaves;
  for (int leaf = 0; leaf < metadata->num_columns(); ++leaf) {
    const parquet::schema::Node& root = *metadata->schema()->GetColumnRoot(leaf);
    if (is_loaded(root.name(), columns) ||
        (root.logical_type()->is_string() &&
         holds_words(bytes_of_leaf(*metadata, leaf), metadata->num_rows())))
      leaves.push_back(leaf);
    else
      unread[root.name()] = unread_cell();
  }
  std::vector<int> groups(metadata->num_row_groups());
  std::iota(groups.begin(), groups.end(), 0);
  const std::shared_ptr<arrow::RecordBatchReader> reader =
      checked(owner->GetRecordBatchReader(groups, leaves));
  return [owner, reader] { return checked(reader->Next()); };
}

class ArrowRecords final : public RecordReader {
 public:
  ArrowRecords(const fs::path& path, std::string name, ArrowFormat format, WantedColumns columns)
      : name_(std::move(name)), columns_(std::move(columns)) {
    guarded([&] { next_batch_ = open_batches(path, format, columns_, unread_); });
  }

  std::optional<Record> next() override {
    while (!batch_ || index_ == batch_->num_rows()) {
      guarded([&] {
        batch_ = next_batch_();
        if (batch_ && !class_names_)
          class_names_ = std::make_shared<const Json>(class_names_in(*batch_->schema(), columns_));
        if (batch_) drop_unused();
      });
      if (!batch_) return std::nullopt;
      index_ = 0;
      row_bytes_ = arrow::util::TotalBufferSize(*batch_) / std::max<int64_t>(batch_->num_rows(), 1);
    }
    return Record{fmt::format(": row {}", ++rows_), row_bytes_,
                  [batch = batch_, index = index_++, unread = unread_, class_names = class_names_] {
                    Json row = Converter().row(*batch, index, unread);
                    for (const auto& [column, names] : class_names->items()) {
                      if (const Json& code = member(row, column); code == 0 || code == 1)
                        row[column] = names[code.get<size_t>()];
                    }
                    return row;
                  }};
  }

 private:
  void drop_unused() {
    std::vector<int> used;
    for (int column = 0; column < batch_->num_columns(); ++column) {
      const arrow::Array& cells = *batch_->column(column);
      const bool is_text = arrow::is_string(cells.type_id()) || cells.type_id() == arrow::Type::DICTIONARY;
      if (is_loaded(batch_->column_name(column), columns_) ||
          (is_text && holds_words(arrow::util::TotalBufferSize(cells), cells.length())))
        used.push_back(column);
      else
        unread_[batch_->column_name(column)] = unread_cell();
    }
    batch_ = checked(batch_->SelectColumns(used));
    check(batch_->ValidateFull());
  }

  void guarded(const std::function<void()>& work) const {
    at_place(name_, [&] {
      try {
        work();
      } catch (const parquet::ParquetException& error) {
        check(arrow::Status::Invalid(error.what()));
      }
    });
  }

  std::string name_;
  WantedColumns columns_;
  Json unread_ = Json::object();
  std::shared_ptr<const Json> class_names_;
  std::function<Batch()> next_batch_;
  Batch batch_;
  int64_t index_ = 0;
  int64_t rows_ = 0;
  size_t row_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> read_arrow(const fs::path& path, const std::string& name, ArrowFormat format,
                                         const WantedColumns& columns) {
  return std::make_unique<ArrowRecords>(path, name, format, columns);
}

}  // namespace prefopt
