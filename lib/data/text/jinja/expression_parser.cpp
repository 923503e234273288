#include "data/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace prefopt::jinja {
namespace {

using Operands = std::vector<Expression>;

/// The tallest expression tree. A chain such as `a + b + c` is parsed by a loop but evaluated by recursion.
constexpr int kMaxHeight = 2 * kMaxNesting;

Expression node(Expression::Kind kind, std::string name, Operands operands) {
  Expression expression;
  expression.kind = kind;
  expression.name = std::move(name);
  for (const Expression& operand : operands)
    expression.height = std::max(expression.height, operand.height + 1);
  if (expression.height > kMaxHeight)
    throw LimitExceeded("an expression is longer than the limit of {} operations", kMaxHeight);
  expression.operands = std::move(operands);
  return expression;
}

template <class... Parts>
Operands list_of(Parts... parts) {
  Operands operands;
  (operands.push_back(std::move(parts)), ...);
  return operands;
}

/// Appends the argument list `(a, name=b)` to `operands`, if one follows.
Operands with_arguments(Cursor& cursor, Operands operands) {
  if (!cursor.accept("(")) return operands;
  cursor.parse_items(")", [&] {
    std::string keyword;
    if (cursor.sees(Lexeme::Kind::name) && cursor.sees("=", 1)) {
      keyword = cursor.take();
      cursor.take();
    } else if (cursor.sees("**")) {
      keyword = cursor.take();
    }
    operands.push_back(parse_expression(cursor));
    operands.back().keyword = std::move(keyword);
  });
  return operands;
}

template <class Number>
Expression parse_number(const std::string& digits) {
  Number value{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
    throw InputError("the number {} is too large", excerpt(digits));
  }
  return literal(Value(value));
}

Expression parse_name(Cursor& cursor) {
  const std::string& name = cursor.take();
  if (name == "true" || name == "True") return literal(Value(true));
  if (name == "false" || name == "False") return literal(Value(false));
  if (name == "none" || name == "None") return literal(Value::none());
  return cursor.sees("(") ? node(Expression::Kind::call, name, with_arguments(cursor, {}))
                          : node(Expression::Kind::variable, name, {});
}

Expression parse_primary(Cursor& cursor) {
  if (cursor.sees(Lexeme::Kind::name)) return parse_name(cursor);
  if (cursor.sees(Lexeme::Kind::string)) {
    std::string text;
    while (cursor.sees(Lexeme::Kind::string)) text += cursor.take();
    return literal(Value(std::move(text)));
  }
  if (cursor.sees(Lexeme::Kind::number)) {
    const std::string& digits = cursor.take();
    return digits.find_first_of(".eE") == std::string::npos ? parse_number<int64_t>(digits)
                                                            : parse_number<double>(digits);
  }
  if (cursor.accept("(")) {
    Expression inner = cursor.sees(")") ? node(Expression::Kind::tuple, "", {}) : parse_tuple(cursor);
    cursor.expect(")");
    return inner;
  }
  Operands items;
  if (cursor.accept("[")) {
    cursor.parse_items("]", [&] { items.push_back(parse_expression(cursor)); });
    return node(Expression::Kind::list, "", std::move(items));
  }
  if (!cursor.accept("{")) cursor.fail("an expression");
  cursor.parse_items("}", [&] {
    items.push_back(parse_expression(cursor));
    cursor.expect(":");
    items.push_back(parse_expression(cursor));
  });
  return node(Expression::Kind::dict, "", std::move(items));
}

Expression parse_subscript(Cursor& cursor, Expression object) {
  Operands operands = list_of(std::move(object));
  if (cursor.sees("]")) cursor.fail("an index");
  do {
    operands.push_back(cursor.sees(":") || cursor.sees("]") ? literal(Value::none())
                                                            : parse_expression(cursor));
  } while (operands.size() < 4 && cursor.accept(":"));
  cursor.expect("]");
  if (operands.size() == 2) return node(Expression::Kind::item, "", std::move(operands));
  operands.resize(4, literal(Value::none()));
  return node(Expression::Kind::slice, "", std::move(operands));
}

Expression parse_member(Cursor& cursor, Expression object) {
  if (cursor.sees(Lexeme::Kind::number))
    return node(Expression::Kind::item, "", list_of(std::move(object), parse_primary(cursor)));
  const std::string& name = cursor.expect_name();
  if (cursor.sees("("))
    return node(Expression::Kind::method, name, with_arguments(cursor, list_of(std::move(object))));
  return node(Expression::Kind::item, "", list_of(std::move(object), literal(Value(name))));
}

Expression parse_postfix(Cursor& cursor) {
  const Nesting nesting = cursor.descend();
  if (cursor.sees("-") || cursor.sees("+")) {
    const std::string& sign = cursor.take();
    return node(Expression::Kind::binary, sign, list_of(literal(Value(int64_t{0})), parse_postfix(cursor)));
  }
  Expression expression = parse_primary(cursor);
  while (cursor.sees(".") || cursor.sees("[")) {
    expression = (cursor.take() == "." ? parse_member : parse_subscript)(cursor, std::move(expression));
  }
  return expression;
}

Expression parse_test(Cursor& cursor, Expression subject) {
  const bool negated = cursor.accept("not");
  const std::string& name = cursor.expect_name();
  Operands operands = list_of(std::move(subject));
  // One argument may follow without parentheses: `x is divisibleby 3`.
  const bool word = cursor.sees(Lexeme::Kind::name) && !cursor.sees("else") && !cursor.sees("or") &&
                    !cursor.sees("and") && !cursor.sees("if");
  if (word || cursor.sees(Lexeme::Kind::string) || cursor.sees(Lexeme::Kind::number) || cursor.sees("[")) {
    operands.push_back(parse_postfix(cursor));
  }
  Expression test = node(Expression::Kind::test, name, with_arguments(cursor, std::move(operands)));
  return negated ? node(Expression::Kind::negation, "", list_of(std::move(test))) : std::move(test);
}

Expression parse_filtered(Cursor& cursor) {
  Expression expression = parse_postfix(cursor);
  while (cursor.sees("|") || cursor.sees("is")) {
    if (cursor.take() == "is") {
      expression = parse_test(cursor, std::move(expression));
    } else {
      const std::string& name = cursor.expect_name();
      expression =
          node(Expression::Kind::filter, name, with_arguments(cursor, list_of(std::move(expression))));
    }
  }
  return expression;
}

/// The arithmetic operators, from the lowest precedence up. All are left-associative, even `**`, as in Jinja.
constexpr std::array<std::array<std::string_view, 4>, 4> kArithmetic{
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

Expression parse_arithmetic(Cursor& cursor, size_t level = 0) {
  if (level == kArithmetic.size()) return parse_filtered(cursor);
  Expression left = parse_arithmetic(cursor, level + 1);
  while (std::ranges::any_of(kArithmetic.at(level),
                             [&](std::string_view symbol) { return cursor.sees(symbol); })) {
    const std::string& symbol = cursor.take();
    left =
        node(Expression::Kind::binary, symbol, list_of(std::move(left), parse_arithmetic(cursor, level + 1)));
  }
  return left;
}

std::string accept_comparison(Cursor& cursor) {
  if (cursor.sees("not") && cursor.sees("in", 1)) {
    cursor.take();
    return "not " + cursor.take();
  }
  for (const char* symbol : {"==", "!=", "<", ">", "<=", ">=", "in"}) {
    if (cursor.accept(symbol)) return symbol;
  }
  return "";
}

/// Parses a chain of comparisons: `a < b < c` is `a < b and b < c`.
Expression parse_comparison(Cursor& cursor) {
  Expression result = parse_arithmetic(cursor);
  std::string symbol = accept_comparison(cursor);
  if (symbol.empty()) return result;
  result = node(Expression::Kind::binary, symbol, list_of(std::move(result), parse_arithmetic(cursor)));
  while (!(symbol = accept_comparison(cursor)).empty()) {
    const Expression& middle =
        (result.kind == Expression::Kind::both ? result.operands[1] : result).operands[1];
    // The middle operand is copied, so one with comparisons of its own could double the tree at each level.
    if (middle.height > 8)
      throw InputError("this chain of comparisons is not supported; join them with `and`");
    Expression next = node(Expression::Kind::binary, symbol, list_of(middle, parse_arithmetic(cursor)));
    result = node(Expression::Kind::both, "", list_of(std::move(result), std::move(next)));
  }
  return result;
}

Expression parse_negation(Cursor& cursor) {
  if (!cursor.accept("not")) return parse_comparison(cursor);
  const Nesting nesting = cursor.descend();
  return node(Expression::Kind::negation, "", list_of(parse_negation(cursor)));
}

Expression parse_conjunction(Cursor& cursor) {
  Expression left = parse_negation(cursor);
  while (cursor.accept("and"))
    left = node(Expression::Kind::both, "", list_of(std::move(left), parse_negation(cursor)));
  return left;
}

}  // namespace

Expression literal(Value value) {
  Expression expression;
  expression.value = std::move(value);
  return expression;
}

Expression parse_unconditional(Cursor& cursor) {
  Expression left = parse_conjunction(cursor);
  while (cursor.accept("or"))
    left = node(Expression::Kind::either, "", list_of(std::move(left), parse_conjunction(cursor)));
  return left;
}

Expression parse_expression(Cursor& cursor) {
  const Nesting nesting = cursor.descend();
  Expression value = parse_unconditional(cursor);
  while (cursor.accept("if")) {
    Expression condition = parse_unconditional(cursor);
    Expression otherwise = cursor.accept("else") ? parse_expression(cursor) : literal({});
    value = node(Expression::Kind::conditional, "",
                 list_of(std::move(condition), std::move(value), std::move(otherwise)));
  }
  return value;
}

Expression parse_tuple(Cursor& cursor) {
  Expression first = parse_expression(cursor);
  if (!cursor.sees(",")) return first;
  Operands items = list_of(std::move(first));
  while (cursor.accept(",") && !cursor.sees(")") && !cursor.sees(Lexeme::Kind::close)) {
    items.push_back(parse_expression(cursor));
  }
  return node(Expression::Kind::tuple, "", std::move(items));
}

}  // namespace prefopt::jinja
