#include "models/finetune/data/place.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace einloom::models {

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(std::span<const Place> places) {
  constexpr std::size_t most = 5;
  std::map<std::pair<std::string, std::string>, std::vector<std::int64_t>> by_file;
  for (const auto& [file, number] : places) by_file[{file->path, file->unit}].push_back(number);

  std::vector<std::string> parts;
  for (auto& [file, numbers] : by_file) {
    const auto& [path, unit] = file;
    if (parts.size() == most) {
      parts.push_back(counted(std::ssize(by_file) - std::ssize(parts), "more file"));
      break;
    }
    std::ranges::sort(numbers);
    const std::span first = std::span(numbers).first(std::min(most, numbers.size()));
    parts.push_back(numbers.size() == 1
                        ? fmt::format("{}, {} {}", path, unit, numbers.front())
                        : fmt::format("{}, {} ({}{})", path, counted(std::ssize(numbers), unit),
                                      fmt::join(first, ", "),
                                      numbers.size() > most ? ", ..." : ""));
  }
  return fmt::to_string(fmt::join(parts, " and "));
}

void BadLines::add(std::int64_t number, std::string cause) {
  constexpr std::size_t most_shown = 10;
  ++count_;
  const auto known = std::ranges::find(causes_, cause, &Cause::text);
  if (known != causes_.end()) {
    known->numbers.push_back(number);
  } else if (causes_.size() < most_shown) {
    causes_.push_back({std::move(cause), {number}});
  }
}

std::string BadLines::list() const {
  constexpr std::size_t most = 10;
  std::string text = counted(count_, "bad " + file_->unit) + ":";
  std::int64_t left = count_;
  for (const auto& [cause, numbers] : causes_) {
    text += fmt::format("\n  {} {}: {}", file_->unit, numbers.front(), cause);
    left -= std::ssize(numbers);
    const std::span others = std::span(numbers).subspan(1);
    if (others.empty()) continue;
    text += fmt::format("\n    the same in {} ({}{})",
                        counted(std::ssize(others), "other " + file_->unit),
                        fmt::join(others.first(std::min(most, others.size())), ", "),
                        others.size() > most ? ", ..." : "");
  }
  if (left > 0) text += fmt::format("\n  and {} more", left);
  return text;
}

}  // namespace einloom::models
