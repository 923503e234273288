#pragma once

#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace prefopt::jinja {

struct Expression {
  enum class Kind : uint8_t {
    literal,      ///< `value`
    variable,     ///< `name`
    list,         ///< operands are the items
    tuple,        ///< the same
    dict,         ///< key, value, key, value
    item,         ///< object, key; `a.b` is `a["b"]`
    slice,        ///< object, start, stop, step
    call,         ///< `name`, on the arguments
    method,       ///< `name`, on an object and the arguments
    filter,       ///< the same
    test,         ///< the same
    negation,     ///< `not`
    binary,       ///< `name` is the operator
    both,         ///< `and`
    either,       ///< `or`
    conditional,  ///< condition, value if true, value if false
  };

  Kind kind = Kind::literal;
  std::string name;
  Value value;
  std::vector<Expression> operands;
  std::string keyword;  ///< set where this is a named argument
  int height = 1;
};

struct Statement {
  enum class Kind : uint8_t {
    block,   ///< `body` in order
    print,   ///< `expressions[0]`
    branch,  ///< `body[i]` for the first true `expressions[i]`
    loop,    ///< `names` over `expressions[0]` where `expressions[1]` holds: `body[0]`, else `body[1]`
    assign,  ///< `names`, or a namespace's `attribute`, from `expressions[0]` or from the text of `body[0]`
    macro,   ///< called `attribute`, with parameters `names`, defaults `expressions` and `body[0]`
    leave_loop,   ///< `break`
    next_in_loop  ///< `continue`
  };

  Kind kind = Kind::block;
  int line = 0;
  std::vector<std::string> names;
  std::string attribute;
  std::vector<Expression> expressions;
  std::vector<Statement> body;
};

}  // namespace prefopt::jinja
