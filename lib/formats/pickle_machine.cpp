#include "formats/pickle_machine.h"

#include <cstring>
#include <map>

#include "base/error.h"

namespace prefopt {
namespace {

using Kind = Pickle::Kind;
using Object = Pickle::Object;

/// The most objects in a pickle. A tensor takes about twenty.
constexpr size_t kMaxObjects = 2'000'000;
constexpr size_t kMaxTextBytes = 4096;

class Machine {
 public:
  explicit Machine(std::string_view bytes) : rest_(bytes) {}

  Pickle run() && {
    for (char opcode = take(1)[0]; opcode != '.'; opcode = take(1)[0]) {
      if (push_atom(opcode) || build(opcode) || manage_stack(opcode)) continue;
      throw InputError("the pickle opcode 0x{:02x} is not one that a state dict needs",
                       static_cast<unsigned char>(opcode));
    }
    pickle_.root = pop();
    return std::move(pickle_);
  }

 private:
  std::string_view take(uint64_t size) {
    if (size > rest_.size()) throw InputError("the pickle is cut off");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  uint64_t take_unsigned(uint64_t size) {
    if (size > sizeof(uint64_t)) throw InputError("the pickle holds an integer of more than 64 bits");
    uint64_t value = 0;
    std::memcpy(&value, take(size).data(), size);
    return value;
  }

  int64_t take_signed(uint64_t size) {
    const uint64_t value = take_unsigned(size);
    const uint64_t spare = size == 0 ? 0 : 64 - 8 * size;
    return static_cast<int64_t>(value << spare) >> spare;
  }

  std::string take_line() {
    std::string line(take(rest_.find('\n')));
    take(1);
    return line;
  }

  void push(Object object) {
    if (pickle_.objects.size() == kMaxObjects)
      throw InputError("the pickle has more than the limit of {} objects", kMaxObjects);
    if (object.text.size() > kMaxTextBytes)
      throw InputError("the pickle has a name longer than the limit of {} bytes", kMaxTextBytes);
    stack_.push_back(pickle_.objects.size());
    pickle_.objects.push_back(std::move(object));
  }

  std::vector<size_t> pop(size_t count) {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back()))
      throw InputError("the pickle's stack runs empty");
    std::vector<size_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  size_t pop() { return pop(1)[0]; }
  size_t top() { return stack_.emplace_back(pop()); }

  std::vector<size_t> pop_to_mark() {
    if (marks_.empty()) throw InputError("the pickle lacks a mark");
    std::vector<size_t> items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const std::vector<size_t>& items) {
    Object& container = pickle_.objects[top()];
    if (container.kind != kind || (kind == Kind::dict && items.size() % 2 != 0))
      throw InputError("the pickle adds items to something that cannot hold them");
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  bool push_atom(char opcode) {
    const auto integer = [&](auto value) { push({Kind::integer, static_cast<int64_t>(value)}); };
    const auto string = [&](size_t length_bytes) {
      push({Kind::string, 0, std::string(take(take_unsigned(length_bytes)))});
    };
    switch (opcode) {
      case 'G':  // BINFLOAT
        take(8);
        [[fallthrough]];
      case 'N':     // NONE
      case '\x88':  // NEWTRUE
      case '\x89':  // NEWFALSE
        push({});
        break;
      case 'K':  // BININT1
      case 'M':  // BININT2
        integer(take_unsigned(opcode == 'K' ? 1 : 2));
        break;
      case 'J':     // BININT
      case '\x8A':  // LONG1
        integer(take_signed(opcode == 'J' ? 4 : take_unsigned(1)));
        break;
      case 'X':     // BINUNICODE
      case '\x8C':  // SHORT_BINUNICODE
        string(opcode == 'X' ? 4 : 1);
        break;
      case 'c': {  // GLOBAL
        const std::string module = take_line();
        push({Kind::global, 0, module + "." + take_line()});
        break;
      }
      default:
        return false;
    }
    return true;
  }

  bool build(char opcode) {
    switch (opcode) {
      case ')':  // EMPTY_TUPLE
      case ']':  // EMPTY_LIST
        push({Kind::sequence});
        break;
      case '}':  // EMPTY_DICT
        push({Kind::dict});
        break;
      case '\x85':  // TUPLE1
      case '\x86':  // TUPLE2
      case '\x87':  // TUPLE3
        push({Kind::sequence, 0, "", pop(opcode - '\x84')});
        break;
      case 't':  // TUPLE
        push({Kind::sequence, 0, "", pop_to_mark()});
        break;
      case 'a':  // APPEND
      case 'e':  // APPENDS
        extend(Kind::sequence, opcode == 'a' ? pop(1) : pop_to_mark());
        break;
      case 's':  // SETITEM
      case 'u':  // SETITEMS
        extend(Kind::dict, opcode == 's' ? pop(2) : pop_to_mark());
        break;
      case 'Q':  // BINPERSID
        push({Kind::persistent, 0, "", pop(1)});
        break;
      case '\x93': {  // STACK_GLOBAL
        const std::vector<size_t> names = pop(2);
        push({Kind::global, 0, pickle_.objects[names[0]].text + "." + pickle_.objects[names[1]].text});
        break;
      }
      case 'R': {  // REDUCE
        const std::vector<size_t> call = pop(2);
        const bool is_dict = pickle_.objects[call[0]].text == "collections.OrderedDict" &&
                             pickle_.objects[call[1]].items.empty();
        push(is_dict ? Object{Kind::dict} : Object{Kind::call, 0, "", call});
        break;
      }
      default:
        return false;
    }
    return true;
  }

  bool manage_stack(char opcode) {
    switch (opcode) {
      case '\x80':  // PROTO
      case '\x95':  // FRAME
        take(opcode == '\x80' ? 1 : 8);
        break;
      case '(':  // MARK
        marks_.push_back(stack_.size());
        break;
      case 'b':  // BUILD, which gives a state dict its `_metadata`
        pop();
        break;
      case 'q':       // BINPUT
      case 'r':       // LONG_BINPUT
      case '\x94': {  // MEMOIZE
        const uint64_t key = opcode == '\x94' ? memo_.size() : take_unsigned(opcode == 'q' ? 1 : 4);
        if (key >= kMaxObjects)
          throw InputError("the pickle has more than the limit of {} objects", kMaxObjects);
        memo_[key] = top();
        break;
      }
      case 'h':    // BINGET
      case 'j': {  // LONG_BINGET
        const auto found = memo_.find(take_unsigned(opcode == 'h' ? 1 : 4));
        if (found == memo_.end()) throw InputError("the pickle refers to an object that it has not made");
        stack_.push_back(found->second);
        break;
      }
      default:
        return false;
    }
    return true;
  }

  std::string_view rest_;
  Pickle pickle_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, size_t> memo_;
};

}  // namespace

Pickle unpickle(std::string_view bytes) { return Machine(bytes).run(); }

}  // namespace prefopt
