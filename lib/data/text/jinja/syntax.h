#pragma once

#include <string>
#include <vector>

#include "data/text/jinja/value.h"

namespace prefopt::jinja {

struct Expression {
  enum class Kind : uint8_t {
    literal,      ///< `value`
    variable,     ///< `name`
    list,         ///< operands are the items
    tuple,        ///< operands are the items
    dict,         ///< operands are key, value, key, value
    item,         ///< operands are object, key; `a.b` is `a["b"]`
    slice,        ///< operands are object, start, stop, step
    call,         ///< calls the function `name` on the operands
    method,       ///< calls the method `name`; operands are the object and the arguments
    filter,       ///< applies the filter `name`; operands are the value and the arguments
    test,         ///< applies the test `name`; operands are the value and the arguments
    negation,     ///< `not`
    binary,       ///< `name` is the operator
    both,         ///< `and`
    either,       ///< `or`
    conditional,  ///< operands are condition, value if true, value if false
  };

  Kind kind = Kind::literal;
  std::string name;
  Value value;
  std::vector<Expression> operands;
  std::string keyword;  ///< set where this is a named argument, and "**" where it is a dict of them
  int height = 1;
};

struct Statement {
  enum class Kind : uint8_t {
    block,   ///< runs `body` in order
    print,   ///< prints `expressions[0]`
    branch,  ///< runs `body[i]` for the first true `expressions[i]`
    loop,    ///< `names` over `expressions[0]` where `expressions[1]` holds: `body[0]`, else `body[1]`
    assign,  ///< `names`, or a namespace's `attribute`, from `expressions[0]` or from the text of `body[0]`
    macro,   ///< called `attribute`, with parameters `names`, defaults `expressions` and `body[0]`
    break_loop,    ///< `break`
    continue_loop  ///< `continue`
  };

  Kind kind = Kind::block;
  int line = 0;
  std::vector<std::string> names;
  std::string attribute;
  std::vector<Expression> expressions;
  std::vector<Statement> body;
};

}  // namespace prefopt::jinja
