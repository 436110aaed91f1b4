// What makes a run this run, as its checkpoint records it. docs/finetuning.md has the format.
#pragma once

#include <fmt/format.h>

#include <map>

#include "models/finetune/finetune.h"

namespace einloom::models {

/// The local date, as 2025-01-31.
std::string today();

class RunNotes {
 public:
  /// For a new run.
  RunNotes();
  /// For the run that left the checkpoint `folder`, from the text that it wrote.
  RunNotes(std::string folder, std::string_view text);

  /// A run keeps its rate and its precision, and one that began in format 1 all the defaults of
  /// that time. They go where `options` has none.
  void restore_defaults(FinetuneOptions& options) const;
  bool has_old_defaults() const { return values_.contains("defaults"); }
  /// They were read in format 1, whose record of the data says nothing about today's tokens.
  bool are_migrated() const { return are_migrated_; }

  /// Records a setting, or throws if the resumed run had another.
  template <class Setting>
  void require(const std::string& name, const Setting& setting) {
    require_text(name, fmt::to_string(setting));
  }
  /// Records a result, which later runs take over.
  template <class Value>
  void set(const std::string& name, const Value& value) {
    values_[name] = fmt::to_string(value);
  }
  std::optional<double> number(const std::string& name) const;
  /// Of the run's start, as 2025-01-31. A template may state it.
  const std::string& date() const { return values_.at("date"); }

  std::string text() const;

 private:
  void migrate_from_format_1();
  /// A run that noted none computed in f32.
  std::optional<std::string> precision_on(const std::string& device) const;
  void require_text(const std::string& name, const std::string& value);

  std::string folder_;
  std::map<std::string, std::string> values_;
  bool are_migrated_ = false;
};

}  // namespace einloom::models
