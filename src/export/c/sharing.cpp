#include "export/c/sharing.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <ranges>

namespace einloom::exporting {
namespace {

class Sharing {
 public:
  Sharing(std::span<const Body* const> bodies, Names taken)
      : bodies_(bodies), names_(std::move(taken)) {
    shared_.axes = bodies[0]->passed_axes;
    shared_.arguments.resize(bodies.size());
  }

  SharedBody run() && {
    std::size_t gap = 0;
    for (const char c : bodies_[0]->text) {
      if (c == Body::mark) {
        shared_.text += filling(gap++);
      } else {
        shared_.text += c;
      }
    }
    return std::move(shared_);
  }

 private:
  template <class Kind>
  std::vector<std::string> texts_at(std::size_t gap) const {
    std::vector<std::string> texts;
    texts.reserve(bodies_.size());
    for (const Body* body : bodies_) texts.push_back(std::get<Kind>(body->gaps[gap]).text);
    return texts;
  }

  static bool all_agree(const std::vector<std::string>& texts) {
    return std::ranges::count(texts, texts[0]) == std::ssize(texts);
  }

  std::string filling(std::size_t gap) {
    const Body::Gap& first = bodies_[0]->gaps[gap];
    if (const auto* remark = std::get_if<Remark>(&first))
      return all_agree(texts_at<Remark>(gap)) ? remark->text : "";
    const auto* number = std::get_if<Number>(&first);
    if (number == nullptr) {
      known_.push_back(gap);
      return "";
    }
    const std::vector<std::string> texts = texts_at<Number>(gap);
    if (all_agree(texts)) {
      shared_.axes.insert(number->axes.begin(), number->axes.end());
      return number->text;
    }
    if (auto sizes = number->name == size_name ? from_sizes(gap) : std::nullopt) return *sizes;
    const auto [parameter, is_new] = parameters_.try_emplace(texts);
    if (!is_new) return parameter->second;
    parameter->second = names_.take(number->name);
    shared_.parameters.push_back((number->is_float ? "float " : "int64_t ") + parameter->second);
    for (std::size_t i = 0; i < bodies_.size(); ++i)
      shared_.arguments[i].push_back(std::get<Number>(bodies_[i]->gaps[gap]));
    return parameter->second;
  }

  /// The product of the fewest sizes of the latest tensor that gives the number in every body.
  std::optional<std::string> from_sizes(std::size_t gap) const {
    constexpr unsigned subsets = 16;
    for (int factors = 1; factors <= 4; ++factors) {
      for (const std::size_t known : std::views::reverse(known_)) {
        for (unsigned subset = 1; subset < subsets; ++subset) {
          if (std::popcount(subset) != factors || !is_product(gap, known, subset)) continue;
          const std::string& tensor = std::get<KnownTensor>(bodies_[0]->gaps[known]).variable;
          std::string text;
          for (int i = 0; i < 4; ++i) {
            if ((subset >> i & 1) != 0)
              text += fmt::format("{}{}->ne[{}]", text.empty() ? "" : " * ", tensor, i);
          }
          return text;
        }
      }
    }
    return {};
  }

  bool is_product(std::size_t gap, std::size_t known, unsigned subset) const {
    return std::ranges::all_of(bodies_, [&](const Body* body) {
      double product = 1;
      for (int i = 0; i < 4; ++i) {
        if ((subset >> i & 1) != 0) product *= std::get<KnownTensor>(body->gaps[known]).ne[i];
      }
      return product == std::get<Number>(body->gaps[gap]).value;
    });
  }

  std::span<const Body* const> bodies_;
  Names names_;
  std::vector<std::size_t> known_;
  std::map<std::vector<std::string>, std::string> parameters_;
  SharedBody shared_;
};

}  // namespace

SharedBody share(std::span<const Body* const> bodies, Names taken) {
  return Sharing(bodies, std::move(taken)).run();
}

}  // namespace einloom::exporting
