#include "models/finetune/data/fields.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace einloom::models {

bool holds_something(const OrderedJson& value) {
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

std::optional<bool> as_mark(const OrderedJson& value) {
  const std::string word = value.is_string() ? lower_case(value.get<std::string>()) : "";
  if (value == true || value == 1 || word == "true" || word == "1" || word == "1.0") return true;
  if (value == false || value == 0 || word == "false" || word == "0" || word == "0.0") return false;
  return std::nullopt;
}

Fields::Fields(const OrderedJson& object) {
  if (!object.is_object()) fail("it is a JSON {}, but must be an object", object.type_name());
  for (const auto& [key, value] : object.get_ref<const OrderedJson::object_t&>()) {
    if (!value.is_null()) fields_.push_back({lower_case(key), key, &value});
  }
}

void Fields::rename(const std::string& from, const std::string& to) {
  for (Field& field : fields_) {
    if (lower_case(field.spelling) == lower_case(from)) {
      field.name = to;
      field.renamed = true;
    } else if (field.name == to && !field.renamed) {
      field.name.clear();
    }
  }
}

std::size_t Fields::index_of(Names names) const {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(fields_, name, &Field::name);
    if (found != fields_.end()) return found - fields_.begin();
  }
  return fields_.size();
}

const OrderedJson* Fields::peek(Names names) const {
  const std::size_t index = index_of(names);
  return index < fields_.size() ? fields_[index].value : nullptr;
}

const OrderedJson* Fields::take(Names names) {
  const std::size_t index = index_of(names);
  if (index == fields_.size()) return nullptr;
  fields_[index].used = true;
  return fields_[index].value;
}

std::optional<std::string> Fields::take_text(Names names) {
  const OrderedJson* value = take(names);
  if (value == nullptr) return std::nullopt;
  if (value->is_string()) return value->get<std::string>();
  if (value->is_number_integer() || value->is_boolean()) return value->dump();
  fail("{:?} must be a string, not a JSON {}", fields_[index_of(names)].spelling,
       value->type_name());
}

std::optional<OrderedJson> Fields::take_structure(Names names) {
  const OrderedJson* value = take(names);
  if (value == nullptr || !holds_something(*value)) return std::nullopt;
  const std::string& key = fields_[index_of(names)].spelling;
  OrderedJson structure;
  try {
    structure = value->is_string() ? parse_json(value->get_ref<const std::string&>()) : *value;
  } catch (const Error& error) {
    fail("{:?} must be a list, an object or JSON text, but {}", key, error.what());
  }
  if (structure.is_structured()) return structure;
  fail("{:?} must be a list or an object, not a JSON {}", key, structure.type_name());
}

std::vector<std::string> Fields::keys() const {
  std::vector<std::string> spellings(fields_.size());
  std::ranges::transform(fields_, spellings.begin(), &Field::spelling);
  return spellings;
}

void Fields::list_unused(std::set<std::string>& unused, std::string_view prefix) const {
  constexpr std::size_t most = 100;
  for (const Field& field : fields_) {
    if (!field.used && holds_something(*field.value) && unused.size() < most)
      unused.insert(std::string(prefix) + field.spelling);
  }
}

}  // namespace einloom::models
