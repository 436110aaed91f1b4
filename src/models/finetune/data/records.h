// What a row of training data says, in whichever form it is written.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <variant>

#include "models/finetune/chat/chat.h"
#include "models/finetune/sequence.h"

namespace einloom::models {

struct Prose {
  std::string text;
  /// A whole file, whose end says nothing about where a text should end.
  bool is_file = false;
};

/// Two strings, which become a chat if the model has a template.
struct Completion {
  std::string prompt, completion;
  /// They are one text, which no template may take apart.
  bool is_raw = false;
};

using Content = std::variant<Prose, Completion, Chat, Sequence>;

struct Record {
  /// As "Alpaca".
  std::string_view form;
  Content content;
  /// In preference data, the worse answer.
  std::optional<Content> rejected;
  /// The row is marked as one not to learn from.
  bool is_excluded = false;
};

/// The user's own name for each of einloom's, as `prompt` to `question`. With an empty name, rows
/// are read as if they lacked that key.
using Columns = std::map<std::string, std::string>;

/// From words such as "prompt=question".
Columns parse_columns(const std::vector<std::string>& words);

/// Throws an `Error` with the cause if the row is bad. Adds the keys that it did not use to
/// `unused`.
Record read_record(std::string_view json, const Columns& columns, std::set<std::string>& unused);

}  // namespace einloom::models
