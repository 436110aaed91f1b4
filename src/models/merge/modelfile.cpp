#include "models/merge/modelfile.h"

#include <algorithm>

#include "base/error.h"
#include "models/merge/chat_frame.h"

namespace einloom::models {
namespace {

constexpr std::string_view modelfile_mark = "# Written by einloom merge.";

bool is_printable_ascii(char c) { return c >= ' ' && c <= '~'; }

/// Whether a Modelfile can hold it between quotes, for which it has no escapes.
bool is_quotable(std::string_view text) {
  return std::ranges::none_of(text,
                              [](unsigned char c) { return c < ' ' || c == '"' || c == '\x7F'; });
}

/// A Go string, so that no text is taken for an action, and Ollama's reader drops none.
std::string go_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '\n') {
      quoted += "\\n";
    } else if (is_printable_ascii(c) && c != '"' && c != '\\') {
      quoted += c;
    } else {
      quoted += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return quoted + '"';
}

/// The actions that print a piece of a frame.
std::string go_printing(std::string_view text) {
  std::string actions;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(system_placeholder), text.size());
    actions += fmt::format("{{{{ {} }}}}", end == 0 ? "$.System" : go_string(text.substr(0, end)));
    text.remove_prefix(end == 0 ? system_placeholder.size() : end);
  }
  return actions;
}

std::string go_choice(std::string_view condition, const std::string& then,
                      const std::string& otherwise) {
  if (then == otherwise) return then;
  return fmt::format("{{{{ if {} }}}}{}{{{{ else }}}}{}{{{{ end }}}}", condition, then, otherwise);
}

/// Ollama finds the tags of reasoning in the text around `.Thinking`, even if it never prints it.
std::string go_reasoning(const ReplyFrame& reply) {
  const std::string tags = reply.before_reasoning + reply.after_reasoning;
  if (tags.empty() || !is_quotable(tags) || tags.find('{') != std::string::npos) return "";
  return fmt::format("\n  {{{{- if false }}}}{}{{{{ .Thinking }}}}{}{{{{ end }}}}",
                     reply.before_reasoning, reply.after_reasoning);
}

std::string go_template(const ChatFrame& with_system, const ChatFrame& without,
                        const ReplyFrame& reply) {
  const auto piece = [&](std::string ChatFrame::* member) {
    return go_choice("$.System", go_printing(with_system.*member), go_printing(without.*member));
  };
  const auto by_place = [&](std::string ChatFrame::* if_last, std::string ChatFrame::* otherwise) {
    return go_choice("eq $i $last", piece(if_last), piece(otherwise));
  };
  return R"({{- $last := 0 }}{{ $before := "nobody" }}
{{- range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ $last = $i }}{{ end }}{{ end }}
{{- range $i, $_ := .Messages }}{{ if ne .Role "system" }}
  {{- if eq $before "nobody" }})" +
         by_place(&ChatFrame::before_only, &ChatFrame::before_first) + R"(
  {{- else if eq .Role "assistant" }})" +
         piece(&ChatFrame::before_assistant) + R"(
  {{- else }})" +
         by_place(&ChatFrame::before_last, &ChatFrame::before_middle) + R"(
  {{- end }})" +
         go_reasoning(reply) + R"(
  {{- .Content }}{{ $before = .Role }}
{{- end }}{{ end }}
{{- if ne $before "assistant" }})" +
         piece(&ChatFrame::ending) + "{{ end }}";
}

/// Ollama adds it too.
void remove_bos(ChatFrame& frame, const std::string& bos) {
  for (std::string* opening : {&frame.before_only, &frame.before_first}) {
    if (opening->starts_with(bos)) opening->erase(0, bos.size());
  }
}

/// The system message that the template supplies to a chat without one, if it does.
std::string default_system(const ChatFrame& with_system, const ChatFrame& without) {
  const std::string_view frame = with_system.before_only, text = without.before_only;
  const std::size_t at = frame.find(system_placeholder);
  if (at == std::string_view::npos) return "";
  const std::string_view before = frame.substr(0, at);
  const std::string_view after = frame.substr(at + system_placeholder.size());
  if (!text.starts_with(before) || !text.substr(at).ends_with(after)) return "";
  return std::string(text.substr(at, text.size() - at - after.size()));
}

}  // namespace

const OutputKind modelfile_output{"a Modelfile that einloom wrote", [](std::string_view file) {
                                    return file.starts_with(modelfile_mark);
                                  }};

Modelfile make_modelfile(const std::string& file_name, const Tokenizer& tokenizer,
                         const ChatTemplate& chat_template) {
  if (!is_quotable(file_name)) fail("a Modelfile cannot name the file {:?}", file_name);
  Modelfile file{fmt::format(
      "{}\nFROM \"./{}\"\n"
      "# Ollama's default of 1.1 would steer the model away from the answers that it learned.\n"
      "PARAMETER repeat_penalty 1\n",
      modelfile_mark, file_name)};
  if (chat_template.source.empty()) return {file.text + "TEMPLATE \"{{ .Prompt }}\"\n"};

  ChatRenderer renderer(chat_template);
  std::optional<ChatFrame> without = find_chat_frame(renderer, /*with_system=*/false);
  std::optional<ChatFrame> with_system = find_chat_frame(renderer, /*with_system=*/true);
  if (!without && !with_system) fail("its chat template has no equal in Ollama's language");
  if (!with_system) file.caveat = "it leaves out system messages, which the chat template refuses";
  if (!with_system) with_system = without;
  if (!without) without = with_system;
  if (!with_system->fits_long_chats || !without->fits_long_chats)
    file.caveat = "it gives the chat template's prompt in the first turn only";
  if (tokenizer.adds_bos()) {
    for (ChatFrame* frame : {&*with_system, &*without}) remove_bos(*frame, chat_template.bos_token);
  }

  const ReplyFrame reply = find_reply_frame(renderer);
  for (const Token token : tokenizer.encode_continuation(reply.after_answer)) {
    const std::string stop = tokenizer.spell({token});
    if (tokenizer.ends_turn(token) && !stop.empty() && is_quotable(stop))
      file.text += fmt::format("PARAMETER stop \"{}\"\n", stop);
  }
  // The template has it too, in case it cannot be quoted.
  const std::string system = default_system(*with_system, *without);
  if (!system.empty() && system != system_placeholder && is_quotable(system) &&
      std::ranges::all_of(system, is_printable_ascii))
    file.text += fmt::format("SYSTEM \"{}\"\n", system);
  file.text += fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", go_template(*with_system, *without, reply));
  return file;
}

}  // namespace einloom::models
