#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/text/unicode.h"
#include "data/text/jinja/lexer.h"
#include "data/text/jinja/value.h"

namespace prefopt::jinja {

/// Counts one level of recursion during its lifetime, and throws if that exceeds the limit.
class Nesting {
 public:
  explicit Nesting(int& depth, int limit = kMaxNesting) : depth_(depth) {
    if (depth_ >= limit) throw LimitExceeded("nested deeper than the limit of {}", limit);
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

/// The parsers' place in the lexemes.
class Cursor {
 public:
  explicit Cursor(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  [[nodiscard]] const Lexeme& peek(size_t ahead = 0) const {
    return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
  }
  [[nodiscard]] bool sees(Lexeme::Kind kind) const { return peek().kind == kind; }
  /// Whether the lexeme `ahead` places on is the name or symbol `word`.
  [[nodiscard]] bool sees(std::string_view word, size_t ahead = 0) const {
    const Lexeme& lexeme = peek(ahead);
    return (lexeme.kind == Lexeme::Kind::name || lexeme.kind == Lexeme::Kind::symbol) && lexeme.text == word;
  }

  const std::string& take() { return lexemes_[std::min(at_++, lexemes_.size() - 1)].text; }
  bool accept(std::string_view word) {
    const bool seen = sees(word);
    if (seen) take();
    return seen;
  }
  void expect(std::string_view word) {
    if (!accept(word)) fail(fmt::format("\"{}\"", word));
  }
  const std::string& expect(Lexeme::Kind kind, std::string_view description) {
    if (!sees(kind)) fail(description);
    return take();
  }
  const std::string& expect_name() { return expect(Lexeme::Kind::name, "a name"); }
  /// Calls `parse_item` for each item of a comma-separated list, and consumes the `closer`.
  template <class ParseItem>
  void parse_items(std::string_view closer, ParseItem parse_item) {
    while (!accept(closer)) {
      parse_item();
      if (!sees(closer)) expect(",");
    }
  }
  [[noreturn]] void fail(std::string_view expected) const {
    throw InputError("expected {}, found \"{}\"", expected, excerpt(peek().text));
  }

  [[nodiscard]] Nesting descend() { return Nesting(depth_); }

 private:
  std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace prefopt::jinja
