#include "models/finetune/run_notes.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <sstream>

#include "base/error.h"
#include "models/finetune/precision.h"

namespace einloom::models {
namespace {

constexpr std::string_view separator = " = ";
constexpr const char* current_format = "2";

}  // namespace

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return fmt::format("{}-{:02}-{:02}", 1900 + local.tm_year, local.tm_mon + 1, local.tm_mday);
}

RunNotes::RunNotes() : values_{{"format", current_format}, {"date", today()}} {}

RunNotes::RunNotes(std::string folder, std::string_view text) : folder_(std::move(folder)) {
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    const std::size_t end = line.find(separator);
    if (end != std::string::npos)
      values_[line.substr(0, end)] = line.substr(end + separator.size());
  }
  if (!values_.contains("date") || !values_.contains("--model") || !number("number of steps"))
    fail("{}: it is corrupt: its run.txt does not describe a run", folder_);
  if (!values_.contains("format")) migrate_from_format_1();
  if (values_["format"] != current_format) {
    fail("{}: it has format {:?}, and this einloom reads up to {}. Resume with a newer one",
         folder_, values_["format"], current_format);
  }
}

void RunNotes::migrate_from_format_1() {
  values_["format"] = current_format;
  values_["defaults"] = "of format 1";
  // "training data" began with the number of rows.
  const double rows = number("training data").value_or(1), batch = number("--batch").value_or(1);
  set("steps of an epoch", std::ceil(rows / batch));
  set("--batch", fmt::format("{} row{}", batch, batch == 1 ? "" : "s"));
  for (const char* name :
       {"training data", "validation data", "first validation loss", "--physical-batch"}) {
    values_.erase(name);
  }
  are_migrated_ = true;
}

std::optional<std::string> RunNotes::precision_on(const std::string& device) const {
  const auto noted = values_.find("--precision"), noted_device = values_.find("--device");
  if (noted == values_.end() || noted->second == "f32") return "f32";
  if (!precisions_by_name.contains(noted->second))
    fail("{}: it is corrupt: its run.txt has the precision {:?}", folder_, noted->second);
  // Another device may lack it, and takes its own default.
  if (noted_device == values_.end() || noted_device->second != device) return std::nullopt;
  return noted->second;
}

void RunNotes::restore_defaults(FinetuneOptions& options) const {
  if (!options.precision) options.precision = precision_on(options.device);
  if (!has_old_defaults()) {
    if (!options.rate) options.rate = number("--rate");
    return;
  }
  const auto whole = [&](const char* name) {
    return static_cast<std::int64_t>(std::clamp(number(name).value_or(1), 1.0, 1e9));
  };
  // A shorter one was the model's context.
  if (!options.length) options.length = std::min<std::int64_t>(whole("--length"), 512);
  if (!options.batch) options.batch = 4;
  if (!options.rate) options.rate = options.full ? 2e-5 : 2e-4;
  if (options.epochs || !options.steps) {
    options.steps = std::min(options.steps.value_or(INT64_MAX),
                             options.epochs.value_or(3) * whole("steps of an epoch"));
    options.epochs.reset();
  }
  options.too_long = "cut";
  options.raw = options.skip_bad_lines = true;
}

void RunNotes::require_text(const std::string& name, const std::string& value) {
  const std::string& noted = values_.try_emplace(name, value).first->second;
  if (noted == value) return;
  fail(
      "{}: it is the checkpoint of another run: its {} is {}, but this run's is {}. To start anew, "
      "remove it or choose another --output",
      folder_, name, noted, value);
}

std::optional<double> RunNotes::number(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) return std::nullopt;
  return std::strtod(found->second.c_str(), nullptr);
}

std::string RunNotes::text() const {
  std::string text;
  for (const auto& [name, value] : values_) text += fmt::format("{}{}{}\n", name, separator, value);
  return text;
}

}  // namespace einloom::models
