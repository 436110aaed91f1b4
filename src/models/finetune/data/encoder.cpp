#include "models/finetune/data/encoder.h"

#include <algorithm>

#include "base/error.h"
#include "models/finetune/data/messages.h"

namespace einloom::models {
namespace {

constexpr std::string_view white_space = " \t\n";
constexpr std::size_t longest_marker = 64;

/// The tokenizer needs many times the memory of its text, so it gets a few lines at a time.
Tokens encode_long(const Tokenizer& tokenizer, std::string_view text) {
  constexpr std::size_t portion = 1 << 20;
  Tokens tokens;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n', portion), text.size() - 1) + 1;
    const std::string_view lines = text.substr(0, end);
    const Tokens more =
        tokens.empty() ? tokenizer.encode_start(lines) : tokenizer.encode_continuation(lines);
    tokens.insert(tokens.end(), more.begin(), more.end());
    text.remove_prefix(end);
  }
  return tokens;
}

}  // namespace

Encoder::Encoded Encoder::encode(const Record& record) {
  Encoded encoded;
  const auto sequences_of = [&](const auto& content) { return encode(content, encoded); };
  encoded.example.sequences = std::visit(sequences_of, record.content);
  if (record.rejected) encoded.example.rejected = std::visit(sequences_of, *record.rejected);
  saw_markers_ |= encoded.has_markers;
  return encoded;
}

std::string Encoder::as_text(const std::string& text, Encoded& encoded) const {
  std::string marked = tokenizer_.as_text(text);
  if (options_.parse_special || encoded.has_markers) return text;
  encoded.spells_control |= marked.size() != text.size();
  return marked;
}

/// Some templates' markers are no tokens, as "[INST]" and "<|user|>" may be.
bool Encoder::starts_with_marker(std::string_view text) const {
  text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
  if (!text.starts_with('<') && !text.starts_with('[')) return false;
  const std::size_t end = text.substr(0, longest_marker).find(text.front() == '<' ? '>' : ']');
  if (end == std::string_view::npos) return false;
  const std::string_view marker = text.substr(0, end + 1);
  if (tokenizer_.as_text(marker) != marker) return true;
  return (marker.starts_with("<|") || marker == "[INST]") &&
         template_.source.find(marker) != std::string::npos;
}

std::optional<std::size_t> Encoder::before_end_marker(std::string_view text) const {
  text = text.substr(0, text.find_last_not_of(white_space) + 1);
  const std::size_t start = text.rfind('<');
  if (!text.ends_with('>') || start == std::string_view::npos ||
      text.size() - start > longest_marker) {
    return std::nullopt;
  }
  const Tokens tokens = tokenizer_.encode_continuation(text.substr(start));
  return tokens.size() == 1 && tokenizer_.ends_turn(tokens[0]) ? std::optional(start)
                                                               : std::nullopt;
}

std::vector<Sequence> Encoder::encode(const Prose& prose, Encoded& encoded) {
  if (prose.text.find_first_not_of(white_space) == std::string::npos) return {};
  const bool is_ended = before_end_marker(prose.text).has_value();
  encoded.has_markers = is_ended || starts_with_marker(prose.text);
  if (!encoded.has_markers) encoded.example.kind = Example::Kind::prose;

  std::string text = as_text(prose.text, encoded);
  if (is_ended) text.erase(text.find_last_not_of(white_space) + 1);
  Tokens tokens = encode_long(tokenizer_, text);
  if (!prose.is_file) end_with_eos(tokens, tokenizer_);
  // A script may have put EOS after the end of the turn.
  for (std::size_t end = tokens.size(); is_ended && end-- > 1;) {
    const Token before = tokens[end - 1];
    if (tokenizer_.ends_turn(before)) {
      tokens.resize(end);
    } else if (tokenizer_.spell({before}).find_first_not_of(white_space) != std::string::npos) {
      break;
    }
  }
  if (tokens.size() < 2) return {};
  return {learning_from(std::move(tokens), 1)};
}

std::vector<Sequence> Encoder::encode(const Completion& pair, Encoded& encoded) {
  encoded.has_markers = starts_with_marker(pair.prompt);
  std::string answer = pair.completion;
  if (!encoded.has_markers) answer.erase(before_end_marker(answer).value_or(answer.size()));
  if (options_.raw || pair.is_raw || encoded.has_markers || template_.source.empty())
    return {encode_completion(tokenizer_, as_text(pair.prompt, encoded), as_text(answer, encoded))};

  // This space parted the two strings, which the template now does.
  if (answer.starts_with(' ') && !answer.starts_with("  ")) answer.erase(0, 1);
  return encode(Chat{{{.role = "user", .content = pair.prompt},
                      {.role = "assistant", .content = answer, .learned = true}}},
                encoded);
}

std::vector<Sequence> Encoder::encode(Chat chat, Encoded& encoded) {
  if (template_.source.empty()) {
    throw TemplateFault(template_.path +
                        ": it has no chat template, which chats need. Give one with "
                        "--chat-template, and the same to llama-server with --chat-template-file");
  }
  std::vector<std::string*> texts = {&chat.tools};
  for (Message& message : chat.messages) {
    texts.insert(texts.end(),
                 {&message.content, &message.reasoning, &message.name, &message.tool_call_id});
    for (ToolCall& call : message.tool_calls)
      texts.insert(texts.end(), {&call.id, &call.name, &call.arguments});
  }
  // Before the tags can be marked as text.
  Chat parted = chat;
  const bool has_inline_reasoning = extract_inline_reasoning(parted);
  if (has_inline_reasoning) {
    try {
      return encode(std::move(parted), encoded);
    } catch (const TemplateFault&) {
      throw;
    } catch (const Error&) {
      // With no place for reasoning, llama-server returns the tags as part of the answer.
      if (template_.source.find("</think>") != std::string::npos) throw;
    }
  }
  for (std::string* text : texts) *text = as_text(*text, encoded);

  EncodedChat result;
  try {
    if (!chats_) chats_.emplace(tokenizer_, template_);
    result = chats_->encode(chat, options_.longest);
  } catch (const Error& error) {
    throw TemplateFault(error.what());
  }
  if (result.refusal) throw Error(*result.refusal);
  return std::move(result.sequences);
}

std::vector<Sequence> Encoder::encode(const Sequence& ready, Encoded& /*encoded*/) const {
  const Token largest = std::ranges::max(ready.tokens);
  if (largest < tokenizer_.size()) return {ready};
  fail("it has the token {}, but the model has only {}. Its tokenizer is another's", largest,
       tokenizer_.size());
}

}  // namespace einloom::models
