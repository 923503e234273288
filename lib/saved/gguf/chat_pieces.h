// A chat template, taken apart by rendering conversations whose texts are markers. A message's piece is the
// text from the end of the message before it to its own end.

#pragma once

#include "data/text/tokenizer.h"

namespace prefopt::gguf {

/// The words that stand in a piece for what a request supplies.
namespace marker {
inline constexpr std::string_view kSystem = "SystemMarker";
inline constexpr std::string_view kContent = "ContentMarker";
inline constexpr std::string_view kThinking = "ThinkingMarker";
inline constexpr std::string_view kResult = "ResultMarker";
inline constexpr std::string_view kJsonResult = "ResultJsonMarker";
inline constexpr std::string_view kCallName = "CallNameMarker";
inline constexpr std::string_view kJsonArguments = "JsonArgumentsMarker";
inline constexpr std::string_view kXmlArguments = "XmlArgumentsMarker";
/// A request with tools has two, so one of these two markers occurs twice.
inline constexpr std::string_view kJsonTool = "JsonToolMarker";
inline constexpr std::string_view kTypeScriptTool = "TypeScriptToolMarker";
}  // namespace marker

/// A kind of message. `none` is the start of the conversation, or the prompt for an answer at its end.
enum class Turn : uint8_t { none, user, answer, call, result };

/// Everything that a piece may depend on.
struct PieceKey {
  Turn turn = Turn::none;
  Turn previous = Turn::none;
  bool is_current = true;  ///< whether no user's message follows
  bool has_thinking = false;
  bool has_content = false;  ///< whether a turn of calls has text too
  bool has_tools = false;
  bool has_system = false;
  bool thinking_is_off = false;
};

class ChatPieces {
 public:
  explicit ChatPieces(const Tokenizer& tokenizer);

  /// Returns nothing for a key that cannot occur, or that the template refuses.
  [[nodiscard]] std::optional<std::string> piece(const PieceKey& key) const;
  /// The text between one call's arguments and the next call's name. Absent if a turn has only one call.
  [[nodiscard]] std::optional<std::string> between_calls() const;
  /// Whether the pieces add up to the template's own text for longer conversations.
  [[nodiscard]] bool add_up(bool with_tools) const;
  [[nodiscard]] const ChatTemplate& chat() const { return chat_; }

 private:
  /// Renders messages with the settings of `request`, without any BOS that the engines add.
  [[nodiscard]] std::optional<std::string> render(std::span<const PieceKey> messages, const PieceKey& request,
                                                  int calls = 1) const;

  ChatTemplate chat_;
  size_t bos_bytes_;
};

}  // namespace prefopt::gguf
