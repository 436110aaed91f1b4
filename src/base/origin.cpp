#include "base/origin.h"

#include <fmt/ranges.h>

namespace einloom {

Site Site::of(Here here) {
  return {here.file_name(), here.function_name(), static_cast<int>(here.line())};
}

std::string to_text(const Origin& origin) {
  std::string context = fmt::to_string(fmt::join(origin.groups, "."));
  if (origin.phase == Phase::backward) context += context.empty() ? "backward" : ", backward";
  const std::string& path = origin.site.file;
  std::string place = path.substr(path.rfind('/') + 1);
  if (origin.site.line > 0) place += fmt::format(":{}", origin.site.line);
  return context.empty() ? place : fmt::format("{} ({})", place, context);
}

std::string located(const OriginPtr& origin, std::string_view message) {
  if (!origin) return std::string(message);
  return fmt::format("{}: {}: {}", to_text(*origin), origin->call, message);
}

std::string located(Here here, std::string_view call, std::string_view message) {
  return located(std::make_shared<const Origin>(Origin{Site::of(here), {}, std::string(call)}),
                 message);
}

}  // namespace einloom
