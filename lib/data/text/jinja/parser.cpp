#include "data/text/jinja/parser.h"

#include <algorithm>

#include "data/text/jinja/expression_parser.h"

namespace prefopt::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view source) : cursor_(lex(source)) {}

  Statement run() {
    try {
      return parse_block({});
    } catch (const InputError& error) {
      throw InputError("line {}: {}", cursor_.peek().line, error.what());
    }
  }

 private:
  [[nodiscard]] Statement start(Statement::Kind kind) const {
    Statement statement;
    statement.kind = kind;
    statement.line = cursor_.peek().line;
    return statement;
  }

  void close_tag() { cursor_.expect(Lexeme::Kind::close, "the end of the tag"); }

  /// Parses statements up to a tag named in `ends`, and leaves the cursor at that name.
  Statement parse_block(std::initializer_list<std::string_view> ends) {
    const Nesting nesting = cursor_.descend();
    Statement block = start(Statement::Kind::block);
    while (!cursor_.sees(Lexeme::Kind::end)) {
      const Lexeme::Kind kind = cursor_.peek().kind;
      Statement statement = start(Statement::Kind::print);
      const std::string& text = cursor_.take();
      if (kind == Lexeme::Kind::text) {
        statement.expressions.push_back(literal(Value(text)));
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return cursor_.sees(end); }) &&
                 kind == Lexeme::Kind::open_block) {
        return block;
      } else {
        if (kind == Lexeme::Kind::open_block) {
          statement = parse_tag();
        } else {
          statement.expressions.push_back(parse_tuple(cursor_));
        }
        close_tag();
      }
      block.body.push_back(std::move(statement));
    }
    if (ends.size() > 0) throw InputError("the block from line {} has no {}", block.line, *std::rbegin(ends));
    return block;
  }

  /// Closes the tag that is open, and parses the block after it.
  Statement parse_body(std::initializer_list<std::string_view> ends) {
    close_tag();
    return parse_block(ends);
  }

  /// Parses a body whose `break` cannot reach an enclosing loop.
  Statement parse_body_outside_loop(std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    Statement body = parse_body({end});
    in_loop_ = in_loop;
    cursor_.take();
    return body;
  }

  Statement parse_tag() {
    const std::string& tag = cursor_.expect_name();
    if (tag == "if") return parse_if();
    if (tag == "for") return parse_for();
    if (tag == "set") return parse_set();
    if (tag == "macro") return parse_macro();
    if (tag == "generation") return parse_body_outside_loop("endgeneration");
    if (in_loop_ && tag == "break") return start(Statement::Kind::break_loop);
    if (in_loop_ && tag == "continue") return start(Statement::Kind::continue_loop);
    throw InputError("the tag \"{}\" is not supported here", excerpt(tag));
  }

  Statement parse_if() {
    Statement branch = start(Statement::Kind::branch);
    do {
      branch.expressions.push_back(parse_tuple(cursor_));
      branch.body.push_back(parse_body({"elif", "else", "endif"}));
    } while (cursor_.accept("elif"));
    if (cursor_.accept("else")) {
      branch.expressions.push_back(literal(Value(true)));
      branch.body.push_back(parse_body({"endif"}));
    }
    cursor_.take();
    return branch;
  }

  std::vector<std::string> parse_targets() {
    const bool bracketed = cursor_.accept("(");
    std::vector<std::string> names{cursor_.expect_name()};
    while (cursor_.accept(",")) names.push_back(cursor_.expect_name());
    if (bracketed) cursor_.expect(")");
    return names;
  }

  Statement parse_for() {
    Statement loop = start(Statement::Kind::loop);
    loop.names = parse_targets();
    cursor_.expect("in");
    loop.expressions.push_back(parse_unconditional(cursor_));
    loop.expressions.push_back(cursor_.accept("if") ? parse_expression(cursor_) : literal(Value(true)));
    const bool in_loop = std::exchange(in_loop_, true);
    loop.body.push_back(parse_body({"else", "endfor"}));
    in_loop_ = in_loop;
    loop.body.push_back(cursor_.accept("else") ? parse_body({"endfor"}) : start(Statement::Kind::block));
    cursor_.take();
    return loop;
  }

  Statement parse_set() {
    Statement assignment = start(Statement::Kind::assign);
    assignment.names = parse_targets();
    if (assignment.names.size() == 1 && cursor_.accept(".")) assignment.attribute = cursor_.expect_name();
    if (cursor_.accept("=")) {
      assignment.expressions.push_back(parse_tuple(cursor_));
    } else {
      assignment.body.push_back(parse_body_outside_loop("endset"));
    }
    return assignment;
  }

  Statement parse_macro() {
    Statement macro = start(Statement::Kind::macro);
    macro.attribute = cursor_.expect_name();
    cursor_.expect("(");
    cursor_.parse_items(")", [&] {
      macro.names.push_back(cursor_.expect_name());
      macro.expressions.push_back(cursor_.accept("=") ? parse_expression(cursor_)
                                                      : literal(Value::undefined(macro.names.back())));
    });
    macro.body.push_back(parse_body_outside_loop("endmacro"));
    return macro;
  }

  Cursor cursor_;
  bool in_loop_ = false;
};

}  // namespace

Statement parse(std::string_view source) { return Parser(source).run(); }

}  // namespace prefopt::jinja
