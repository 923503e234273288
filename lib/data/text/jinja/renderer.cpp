#include "data/text/jinja/renderer.h"

#include "base/work_budget.h"
#include "data/text/jinja/cursor.h"
#include "data/text/jinja/filters.h"
#include "data/text/jinja/functions.h"
#include "data/text/jinja/methods.h"
#include "data/text/jinja/operators.h"
#include "data/text/jinja/printing.h"

namespace prefopt::jinja {
namespace {

/// The deepest nesting of expressions, over all the macro calls in progress, which share one stack.
constexpr int kMaxExpressionDepth = 5 * kMaxNesting;

struct Scope {
  const Scope* parent = nullptr;
  Variables variables;

  [[nodiscard]] Value find(const std::string& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    // Functions are not values here; templates only ask whether one `is defined`.
    return is_function(name) ? Value(true) : Value::undefined(name);
  }

  void bind(const std::vector<std::string>& names, const Value& value) {
    const List values = names.size() == 1 ? List{value} : value.items();
    if (values.size() != names.size())
      throw InputError("cannot unpack {} values into {} names", values.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) variables[names[i]] = values[i];
  }
};

Value loop_variable(const List& items, int64_t index) {
  const int64_t size = std::ssize(items);
  Value loop = Value::name_space();
  loop.attributes() = {{"index", Value(index + 1)},
                       {"index0", Value(index)},
                       {"revindex", Value(size - index)},
                       {"revindex0", Value(size - index - 1)},
                       {"first", Value(index == 0)},
                       {"last", Value(index == size - 1)},
                       {"length", Value(size)},
                       {"previtem", index > 0 ? items[index - 1] : Value()},
                       {"nextitem", index + 1 < size ? items[index + 1] : Value()}};
  return loop;
}

class Renderer {
 public:
  explicit Renderer(std::time_t now) : now_(now) {}

  std::string run(const Statement& program, const Json& context) {
    try {
      for (const auto& [name, value] : context.items()) globals_.variables[name] = Value::from_json(value);
      return capture(program, globals_);
    } catch (InputError& error) {
      error.add_place(fmt::format("line {}", line_));
      throw;
    }
  }

 private:
  enum class Flow : uint8_t { onward, break_loop, continue_loop };

  static void spend(size_t bytes, int64_t steps = 1) {
    WorkBudget::spend_bytes(bytes + steps * WorkBudget::kBytesPerStep);
  }

  std::string capture(const Statement& statement, Scope& scope) {
    std::string out;
    execute(statement, scope, out);
    return out;
  }

  Flow execute(const Statement& statement, Scope& scope, std::string& out) {
    using Kind = Statement::Kind;
    line_ = statement.line;
    spend(0);
    switch (statement.kind) {
      case Kind::block:
        return execute_block(statement, scope, out);
      case Kind::print: {
        const std::string text = to_text(evaluate(statement.expressions[0], scope));
        spend(text.size());
        check_size(out.append(text).size());
        break;
      }
      case Kind::branch:
        for (size_t i = 0; i < statement.body.size(); ++i) {
          if (evaluate(statement.expressions[i], scope).truthy())
            return execute(statement.body[i], scope, out);
        }
        break;
      case Kind::loop:
        return execute_loop(statement, scope, out);
      case Kind::assign:
        assign(statement, scope);
        break;
      case Kind::macro:
        if (&scope != &globals_) throw InputError("a macro inside a loop or a macro is not supported");
        scope.variables[statement.attribute] = Value(&statement);
        break;
      case Kind::break_loop:
        return Flow::break_loop;
      case Kind::continue_loop:
        return Flow::continue_loop;
    }
    return Flow::onward;
  }

  Flow execute_block(const Statement& block, Scope& scope, std::string& out) {
    const Nesting nesting(depth_);
    for (const Statement& statement : block.body) {
      if (const Flow flow = execute(statement, scope, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  /// Runs a `for` loop. Each iteration has its own scope, so what it sets is gone after it.
  Flow execute_loop(const Statement& loop, Scope& scope, std::string& out) {
    List items = evaluate(loop.expressions[0], scope).items();
    std::erase_if(items, [&](const Value& item) {
      Scope trial{&scope, {}};
      trial.bind(loop.names, item);
      return !evaluate(loop.expressions[1], trial).truthy();
    });
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      Scope pass{&scope, {{"loop", loop_variable(items, index)}}};
      pass.bind(loop.names, items[index]);
      spend(0, std::ssize(pass.find("loop").attributes()));
      if (execute(loop.body[0], pass, out) == Flow::break_loop) break;
    }
    Scope otherwise{&scope, {}};
    return items.empty() ? execute(loop.body[1], otherwise, out) : Flow::onward;
  }

  void assign(const Statement& assignment, Scope& scope) {
    Scope inner{&scope, {}};
    const Value value = assignment.body.empty() ? evaluate(assignment.expressions[0], scope)
                                                : Value(capture(assignment.body[0], inner));
    if (assignment.attribute.empty()) {
      scope.bind(assignment.names, value);
    } else {
      scope.find(assignment.names[0]).attributes()[assignment.attribute] = value.storable();
    }
  }

  Value call_macro(const Statement& macro, const Arguments& arguments) {
    if (arguments.positional.size() > macro.names.size()) {
      throw InputError("the macro {} takes only {} arguments", macro.attribute, macro.names.size());
    }
    Scope scope{&globals_, {}};
    const Nesting nesting(depth_);
    Dict others;
    for (const auto& [name, value] : arguments.named) {
      if (std::ranges::count(macro.names, name) == 0) set_entry(others, Value(name), value);
    }
    scope.variables["kwargs"] = Value(std::move(others));
    for (size_t i = 0; i < macro.names.size(); ++i) {
      scope.variables[macro.names[i]] =
          arguments.get(i, macro.names[i], evaluate(macro.expressions[i], scope));
    }
    const int line = line_;
    Value text(capture(macro.body[0], scope));
    line_ = line;
    return text;
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    spend(0);
    const Nesting nesting(expression_depth_, kMaxExpressionDepth);
    const auto operand = [&](size_t i) { return evaluate(expression.operands[i], scope); };
    switch (expression.kind) {
      case Kind::literal:
        return expression.value;
      case Kind::variable:
        return scope.find(expression.name);
      case Kind::negation:
        return Value(!operand(0).truthy());
      case Kind::conditional:
        return operand(operand(0).truthy() ? 1 : 2);
      case Kind::both:
      case Kind::either: {
        Value first = operand(0);
        return first.truthy() == (expression.kind == Kind::either) ? first : operand(1);
      }
      default:
        break;
    }
    Arguments arguments;
    for (const Expression& argument : expression.operands) {
      if (argument.keyword.empty()) {
        arguments.positional.push_back(evaluate(argument, scope));
      } else if (argument.keyword == "**") {
        const Value entries = evaluate(argument, scope);
        spend(entries.weight());
        for (const auto& [key, value] : entries.dict()) arguments.named.emplace_back(key.string(), value);
      } else {
        arguments.named.emplace_back(argument.keyword, evaluate(argument, scope));
      }
    }
    return apply(expression, arguments, scope);
  }

  /// Evaluates the kinds of expression whose operands are all evaluated first.
  Value apply(const Expression& expression, const Arguments& arguments, const Scope& scope) {
    using Kind = Expression::Kind;
    const List& values = arguments.positional;
    const std::string& name = expression.name;
    if (expression.kind == Kind::test && values.size() == 1) return Value(apply_test(name, values[0], {}));
    // Looking into a container, or counting it, does not read all that it holds.
    if ((expression.kind == Kind::item || name == "length") && !values.empty() &&
        !values[0].is(Value::Kind::string)) {
      spend(values[0].is(Value::Kind::dict) ? values[0].dict().size() * sizeof(Value) : 0);
    } else {
      for (const Value& value : values) spend(value.weight());
    }
    const auto paid = [&](Value result) {
      spend(result.weight());
      return result;
    };
    switch (expression.kind) {
      case Kind::item:
        return values[0].at(values[1]);
      case Kind::slice:
        return slice(values[0], values[1], values[2], values[3]);
      case Kind::binary:
        return paid(apply_operator(name, values[0], values[1]));
      case Kind::method:
        return paid(call_method(values[0], name, arguments.after(1)));
      case Kind::filter:
        return paid(apply_filter(name, values[0], arguments.after(1)));
      case Kind::test:
        return Value(apply_test(name, values[0], arguments.after(1)));
      case Kind::call: {
        const Value callee = scope.find(name);
        return paid(callee.is(Value::Kind::macro) ? call_macro(callee.macro(), arguments)
                                                  : call_function(name, arguments, now_));
      }
      case Kind::dict: {
        Dict entries;
        for (size_t i = 0; i < values.size(); i += 2) set_entry(entries, values[i], values[i + 1]);
        return Value(std::move(entries));
      }
      default:
        return Value(values, expression.kind == Kind::tuple);
    }
  }

  Scope globals_;
  std::time_t now_;
  WorkBudget budget_{"the template", kMaxSteps};
  int depth_ = 0;
  int expression_depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string render(const Statement& program, const Json& context, std::time_t now) {
  return Renderer(now).run(program, context);
}

}  // namespace prefopt::jinja
