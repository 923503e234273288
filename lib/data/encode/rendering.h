#pragma once

#include "data/rows/row.h"
#include "data/text/chat_template.h"

// Renders a conversation with the chat template, and checks that nothing is lost.
namespace prefopt {

/// A turn that is scored, as two texts. Its tokens are those that `whole` adds to `context`.
struct RenderedTurn {
  std::string context;  ///< the history, rendered for generation
  std::string whole;    ///< the history with the turn
  double weight = 1;
  bool opens_answer = false;  ///< whether `context` is the row's prompt
};

struct RenderedRow {
  std::string prompt;
  std::vector<std::vector<RenderedTurn>> answers;
};

struct Rendering {
  std::string eos;  ///< the spelling of the EOS, so that a message which ends in it gets only one
  /// Whether each answer is rendered as one finished conversation, as a reward model needs.
  bool is_whole = false;
  bool lets_template_drop = false;
};

/// Renders the prompt, and each turn of each answer that has a weight. Throws an InputError if the template
/// does not print a turn, a tool call or a scored turn's reasoning. Anything else that it leaves out is added
/// to `findings`.
RenderedRow render_row(const ChatTemplate& chat, const Row& row, const Rendering& rendering,
                       RowFindings& findings);

}  // namespace prefopt
