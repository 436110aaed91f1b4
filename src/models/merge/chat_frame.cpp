#include "models/merge/chat_frame.h"

#include <fmt/format.h>

namespace einloom::models {
namespace {

constexpr std::string_view answer_placeholder = "EinloomAnswer";
constexpr std::string_view reasoning_placeholder = "EinloomReasoning";

using Gaps = std::vector<std::string>;

/// The text before, between and after the messages, in the prompt for the user's `turns`th.
std::optional<Gaps> gaps_of_chat(ChatRenderer& renderer, bool with_system, int turns) {
  std::vector<Message> chat;
  if (with_system) chat.push_back({.role = "system", .content = std::string(system_placeholder)});
  for (int i = 0; i < 2 * turns - 1; ++i)
    chat.push_back(
        {.role = i % 2 == 0 ? "user" : "assistant", .content = fmt::format("Einloom{}Text", i)});
  const std::optional<Turn> turn = turn_after(renderer, chat);
  if (!turn) return std::nullopt;

  const std::string& prompt = turn->prompt;
  Gaps gaps;
  std::size_t start = 0;
  for (const Message& message : std::span(chat).subspan(with_system ? 1 : 0)) {
    const std::size_t at = prompt.find(message.content);
    if (at == std::string::npos || at < start || at != prompt.rfind(message.content))
      return std::nullopt;
    gaps.push_back(prompt.substr(start, at - start));
    start = at + message.content.size();
  }
  gaps.push_back(prompt.substr(start));
  return gaps;
}

Gaps gaps_of_frame(const ChatFrame& frame, int turns) {
  Gaps gaps = {frame.before_first};
  for (int turn = 2; turn <= turns; ++turn) {
    gaps.push_back(frame.before_assistant);
    gaps.push_back(turn == turns ? frame.before_last : frame.before_middle);
  }
  gaps.push_back(frame.ending);
  return gaps;
}

std::string_view without_outer_space(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

}  // namespace

std::optional<Turn> turn_after(ChatRenderer& renderer, std::vector<Message> history) {
  history.push_back(
      {.role = "assistant", .content = std::string(answer_placeholder), .learned = true});
  // A template may need reasoning, or be unable to carry it.
  for (const std::string_view reasoning : {reasoning_placeholder, {}}) {
    history.back().reasoning = reasoning;
    const RenderedTurn rendered = renderer.render(history);
    if (!rendered.refusal) return rendered.turn;
  }
  return std::nullopt;
}

std::optional<ChatFrame> find_chat_frame(ChatRenderer& renderer, bool with_system) {
  const std::optional<Gaps> one = gaps_of_chat(renderer, with_system, 1);
  if (!one) return std::nullopt;
  const std::optional<Gaps> three = gaps_of_chat(renderer, with_system, 3);
  const std::string &opening = one->front(), &ending = one->back();
  if (!three) return ChatFrame{opening, opening, opening, opening, ending, ending};

  ChatFrame frame{opening, (*three)[0], (*three)[2], (*three)[4], (*three)[1], ending, true};
  for (const int turns : {2, 3, 4}) {
    if (gaps_of_chat(renderer, with_system, turns) != gaps_of_frame(frame, turns))
      frame.fits_long_chats = false;
  }
  return frame;
}

ReplyFrame find_reply_frame(ChatRenderer& renderer) {
  const std::optional<Turn> turn = turn_after(renderer, {{.role = "user", .content = "Hello"}});
  const std::string whole = turn ? turn->prompt + turn->reply : "";
  const std::size_t answer = whole.rfind(answer_placeholder);
  if (answer == std::string::npos) return {};
  ReplyFrame frame{.after_answer = whole.substr(answer + answer_placeholder.size())};

  const std::size_t reasoning = whole.rfind(reasoning_placeholder, answer);
  if (reasoning == std::string::npos) return frame;
  const std::size_t end = reasoning + reasoning_placeholder.size();
  const std::string closing(without_outer_space(std::string_view(whole).substr(end, answer - end)));
  // As <think> and </think>, or [THINK] and [/THINK].
  if (closing.find('/') != 1) return frame;
  const std::string opening = closing.front() + closing.substr(2);
  if (without_outer_space(std::string_view(whole).substr(0, reasoning)).ends_with(opening)) {
    frame.before_reasoning = opening;
    frame.after_reasoning = closing;
  }
  return frame;
}

}  // namespace einloom::models
