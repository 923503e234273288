#pragma once

#include "tools/tool_runner.h"
#include "tools/tool_template.h"

namespace prefopt {

/// The tools of `online.tools`, ready for one model.
struct Tools {
  Tools(const ToolsConfig& config, int64_t its_max_turns, const Tokenizer& tokenizer,
        const Tokens& stop_tokens)
      : chat(tokenizer, stop_tokens), runner(config), max_turns(its_max_turns) {}

  ToolTemplate chat;
  ToolRunner runner;
  int64_t max_turns;
};

}  // namespace prefopt
