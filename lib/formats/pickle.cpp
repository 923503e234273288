#include "formats/pickle.h"

#include "base/error.h"
#include "base/text/unicode.h"
#include "formats/pickle_machine.h"

namespace prefopt {
namespace {

using Kind = Pickle::Kind;
using Object = Pickle::Object;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
constexpr size_t kMaxDimensions = 16;
constexpr size_t kMaxTensors = 100'000;

const std::map<std::string_view, const char*>& storage_types() {
  static const std::map<std::string_view, const char*> types{
      {"torch.FloatStorage", "F32"},  {"torch.BFloat16Storage", "BF16"}, {"torch.HalfStorage", "F16"},
      {"torch.DoubleStorage", "F64"}, {"torch.LongStorage", "I64"},      {"torch.IntStorage", "I32"},
      {"torch.ShortStorage", "I16"},  {"torch.CharStorage", "I8"},       {"torch.ByteStorage", "U8"},
      {"torch.BoolStorage", "BOOL"}};
  return types;
}

/// Computes `a * b + c` for sizes from the file, and refuses an overflow.
int64_t multiply_add(int64_t a, int64_t b, int64_t c) {
  if (__builtin_mul_overflow(a, b, &a) || __builtin_add_overflow(a, c, &a))
    throw InputError("its size overflows");
  return a;
}

class StateDict {
 public:
  StateDict(std::string_view bytes, const std::function<ByteRange(const std::string&)>& locate)
      : pickle_(unpickle(bytes)), locate_(locate) {
    for (const Object& object : pickle_.objects) {
      if (object.kind != Kind::global || storage_types().contains(object.text) ||
          object.text == kRebuildTensor || object.text == kRebuildParameter ||
          object.text == "collections.OrderedDict")
        continue;
      throw InputError("the pickle calls for {}, which is not a part of plain weights and is never run",
                       excerpt(object.text));
    }
  }

  [[nodiscard]] TensorEntries entries() const {
    const Object& root = pickle_.objects[pickle_.root];
    if (root.kind != Kind::dict) throw InputError("the pickle is not a state dict");
    if (root.items.size() > 2 * kMaxTensors)
      throw InputError("the pickle has more than the limit of {} tensors", kMaxTensors);
    TensorEntries entries;
    for (size_t index = 0; index < root.items.size(); index += 2) {
      const std::string& name = item(root, index, Kind::string).text;
      entries[name] = at_place(excerpt(name), [&] { return tensor(item(root, index + 1, Kind::call)); });
    }
    return entries;
  }

 private:
  [[nodiscard]] const Object& item(const Object& holder, size_t index, Kind kind) const {
    if (index >= holder.items.size() || pickle_.objects[holder.items[index]].kind != kind)
      throw InputError("expected a tensor, as in a model's own state dict");
    return pickle_.objects[holder.items[index]];
  }

  [[nodiscard]] int64_t size(const Object& holder, size_t index) const {
    const int64_t value = item(holder, index, Kind::integer).number;
    if (value < 0) throw InputError("{} is not a size", value);
    return value;
  }

  [[nodiscard]] TensorEntry tensor(const Object& stated) const {
    const bool wrapped = item(stated, 0, Kind::global).text == kRebuildParameter;
    const Object& call = wrapped ? item(item(stated, 1, Kind::sequence), 0, Kind::call) : stated;
    // (storage, offset, shape, strides, ...), where a storage's id is ("storage", type, key, device, size).
    const Object& arguments = item(call, 1, Kind::sequence);
    const Object& id = item(item(arguments, 0, Kind::persistent), 0, Kind::sequence);
    const Object& shape = item(arguments, 2, Kind::sequence);
    const auto type = storage_types().find(item(id, 1, Kind::global).text);
    if (item(call, 0, Kind::global).text != kRebuildTensor || type == storage_types().end() ||
        shape.items.size() > kMaxDimensions)
      throw InputError("expected a plain tensor");

    TensorEntry entry{type->second, std::vector<int64_t>(shape.items.size()), 0, 0,
                      std::vector<int64_t>(shape.items.size())};
    int64_t elements = 1;
    int64_t extent = 1;
    bool row_major = true;
    for (size_t axis = shape.items.size(); axis-- > 0;) {
      const int64_t length = entry.shape[axis] = size(shape, axis);
      const int64_t stride = entry.strides[axis] = size(item(arguments, 3, Kind::sequence), axis);
      row_major &= length == 1 || stride == elements;
      elements = multiply_add(elements, length, 0);
      extent = multiply_add(std::max<int64_t>(length - 1, 0), stride, extent);
    }
    if (row_major) entry.strides.clear();
    const int64_t each = element_bytes(entry.dtype);
    const int64_t begin = multiply_add(size(arguments, 1), each, 0);
    const int64_t end = multiply_add(elements == 0 ? 0 : extent, each, begin);
    const ByteRange storage = locate_(item(id, 2, Kind::string).text);
    if (end > storage.size) throw InputError("it reaches past the {} bytes of its storage", storage.size);
    entry.begin = storage.begin + begin;
    entry.end = storage.begin + end;
    return entry;
  }

  Pickle pickle_;
  const std::function<ByteRange(const std::string&)>& locate_;
};

}  // namespace

TensorEntries read_pickled_tensors(std::string_view pickle,
                                   const std::function<ByteRange(const std::string&)>& locate) {
  return StateDict(pickle, locate).entries();
}

}  // namespace prefopt
