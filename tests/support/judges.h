#pragma once

#include "support/files.h"

namespace prefopt::test {

/// A judge's setting for a shell script, which it writes to `name`. The script's folder is `$here`.
inline std::string script_judge(const Scratch& scratch, const std::string& script,
                                const std::string& name = "judge.sh") {
  return Json{{"command", {"sh", scratch.write(name, "here=$(dirname \"$0\")\n" + script + "\n")}}}.dump();
}

/// The start of a script that passes the trial on one answer. What follows it gets only real answers.
inline constexpr const char* kPassesTrial =
    R"(lines=$(cat); case $lines in *'"answer":"Yes."}') echo 0; exit ;; esac
printf '%s\n' "$lines" > "$here/lines.$$"; exec < "$here/lines.$$"
)";

/// Scores an answer by its count of the letter e.
inline constexpr const char* kCountsE =
    R"(LC_ALL=C sed 's/.*"answer"://; s/[^e]//g' | awk '{ print length($0) }')";

inline int count_of_e(const Json& answer) { return static_cast<int>(std::ranges::count(answer.dump(), 'e')); }

/// So many prompts with no answers.
inline std::string prompt_rows(int count) {
  std::string rows;
  for (int index = 0; index < count; ++index)
    rows +=
        Json{{"prompt", {{{"role", "user"}, {"content", fmt::format("What is {}?", index)}}}}}.dump() + "\n";
  return rows;
}

}  // namespace prefopt::test
