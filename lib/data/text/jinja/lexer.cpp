#include "data/text/jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/text/unicode.h"

namespace prefopt::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != std::string_view::npos && !opens_tag(rest_.substr(tag))) tag = rest_.find('{', tag + 1);
      read_text(std::min(tag, rest_.size()));
      if (!rest_.empty()) read_tag();
    }
    add(Lexeme::Kind::end, "the end of the template");
    return std::move(lexemes_);
  }

 private:
  static bool opens_tag(std::string_view text) {
    return text.starts_with("{{") || text.starts_with("{%") || text.starts_with("{#");
  }

  [[nodiscard]] char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  void add(Lexeme::Kind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line_}); }
  void skip_spaces() { take(rest_.size() - trim_start(rest_).size()); }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  void read_text(size_t size) {
    const bool from_line_start = at_line_start_;
    std::string_view text = take(size);
    if (peek(2) == '-') {
      text = trim_end(text);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || from_line_start) && trim(text.substr(line)).empty()) text = text.substr(0, line);
    }
    if (!text.empty()) add(Lexeme::Kind::text, text);
  }

  void read_tag() {
    const char type = take(2)[1];
    if (peek() == '-' || peek() == '+') take(1);
    if (type == '#') {
      const size_t end = rest_.find("#}");
      if (end == std::string_view::npos) throw InputError("line {}: a comment is never closed", line_);
      take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
      read_close("#}");
      return;
    }
    add(type == '{' ? Lexeme::Kind::open_print : Lexeme::Kind::open_block, "");
    const std::string_view closer = type == '{' ? "}}" : "%}";
    const int opened = line_;
    open_braces_ = 0;
    for (skip_spaces(); open_braces_ > 0 || !read_close(closer); skip_spaces()) {
      if (rest_.empty()) throw InputError("line {}: a tag is never closed with {}", opened, closer);
      read_lexeme();
    }
    add(Lexeme::Kind::close, closer);
  }

  bool read_close(std::string_view closer) {
    const bool is_print = closer == "}}";
    const char control = peek() == '-' || (peek() == '+' && !is_print) ? peek() : '\0';
    const size_t start = control != '\0' ? 1 : 0;
    if (!rest_.substr(start).starts_with(closer)) return false;
    take(start + closer.size());
    if (control == '-') skip_spaces();
    if (control == '\0' && !is_print && peek() == '\n') take(1);
    return true;
  }

  void read_lexeme() {
    if (peek() == '"' || peek() == '\'') {
      read_string();
    } else if (is_digit(peek())) {
      read_number();
    } else if (is_name_character(peek())) {
      add(Lexeme::Kind::name, take(std::ranges::find_if_not(rest_, is_name_character) - rest_.begin()));
    } else {
      const auto doubled = {"==", "!=", "<=", ">=", "//", "**"};
      const bool two =
          std::ranges::any_of(doubled, [&](const char* symbol) { return rest_.starts_with(symbol); });
      if (peek() == '{') ++open_braces_;
      if (peek() == '}') --open_braces_;
      add(Lexeme::Kind::symbol, take(two ? 2 : first_character(rest_).bytes));
    }
  }

  void read_number() {
    size_t end = 0;
    const auto digits = [&] {
      while (is_digit(peek(end))) ++end;
    };
    digits();
    // A number after a dot is an index, as in `pair.0.1`.
    const bool is_index = lexemes_.back().kind == Lexeme::Kind::symbol && lexemes_.back().text == ".";
    if (!is_index && peek(end) == '.' && is_digit(peek(end + 1))) {
      ++end;
      digits();
    }
    const size_t exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
    if ((peek(end) == 'e' || peek(end) == 'E') && is_digit(peek(exponent))) {
      end = exponent;
      digits();
    }
    add(Lexeme::Kind::number, take(end));
  }

  void read_string() {
    const int opened = line_;
    const char quote = take(1)[0];
    std::string text;
    while (peek() != quote) {
      if (rest_.empty()) throw InputError("line {}: a string is never closed", opened);
      if (const char c = take(1)[0]; c == '\\') {
        read_escape(text);
      } else {
        text += c;
      }
    }
    take(1);
    add(Lexeme::Kind::string, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "ntrabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\t\r\a\b\f\v\\'\"";
    if (const size_t simple = kLetters.find(peek()); simple != std::string_view::npos) {
      text += kMeanings[simple];
      take(1);
    } else if (const size_t width = std::string_view("xuU").find(peek()); width != std::string_view::npos) {
      take(1);
      read_code(text, size_t{2} << width, 16);
    } else if (peek() >= '0' && peek() <= '7') {
      read_code(text, std::min({rest_.find_first_not_of("01234567"), rest_.size(), size_t{3}}), 8);
    } else if (peek() == '\n') {
      take(1);
    } else {
      text += '\\';
    }
  }

  void read_code(std::string& text, size_t count, int base) {
    const std::string digits(take(count));
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, base);
    if (end != digits.data() + count || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      throw InputError("line {}: the escape with \"{}\" is not a character", line_, digits);
    }
    append_utf8(text, code);
  }

  std::string_view rest_;
  std::vector<Lexeme> lexemes_;
  int line_ = 1;
  int open_braces_ = 0;
  bool at_line_start_ = true;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  std::string text = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

}  // namespace prefopt::jinja
