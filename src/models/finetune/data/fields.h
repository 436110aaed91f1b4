// The keys of a row or a message, and which of them were used.
#pragma once

#include <set>

#include "models/finetune/data/json_text.h"

namespace einloom::models {

/// Keys match in any case. A null counts as absent, since exports of tables write it for the keys
/// that a row lacks.
class Fields {
 public:
  using Names = std::initializer_list<std::string_view>;

  /// Throws unless it is an object, which must outlive this.
  explicit Fields(const OrderedJson& object);

  /// The user's key `from` then goes by the name `to`, and hides a key of that name.
  void rename(const std::string& from, const std::string& to);

  /// The first of these keys that it has, or null.
  const OrderedJson* peek(Names names) const;
  /// The same, which then counts as used.
  const OrderedJson* take(Names names);
  /// As `take`, for a string. A whole number or a boolean gives its spelling.
  std::optional<std::string> take_text(Names names);
  /// As `take`, for a list or an object. A table may hold those as JSON text.
  std::optional<OrderedJson> take_structure(Names names);

  /// As the user spelled them.
  std::vector<std::string> keys() const;
  /// Adds the keys that hold something and were not taken.
  void list_unused(std::set<std::string>& unused, std::string_view prefix = "") const;

 private:
  struct Field {
    std::string name, spelling;
    const OrderedJson* value;
    bool renamed = false, used = false;
  };

  std::size_t index_of(Names names) const;

  std::vector<Field> fields_;
};

/// Whether it is more than an empty text, list or object.
bool holds_something(const OrderedJson& value);

/// A mark as a table or a program writes it: true or 1, false or 0. Nothing for other values.
std::optional<bool> as_mark(const OrderedJson& value);

}  // namespace einloom::models
