// Recognizing a model by the public calls that make it, with their operands and options. It does
// not depend on sites, on the order of independent calls, or on the nodes that a call becomes.
//
// Checkpoints store it, so what an op adds to it must never change.
#pragma once

#include <einloom/layers.h>
#include <einloom/trace.h>

#include <ranges>
#include <tuple>

#include "base/random.h"

namespace einloom {

/// Options that an op gained after checkpoints first stored its calls. They count only if given.
template <class... Parts>
struct LaterOptions {
  explicit LaterOptions(bool are_given, const Parts&... parts)
      : are_given(are_given), parts(parts...) {}

  bool are_given;
  std::tuple<const Parts&...> parts;
};

class Fingerprint {
 public:
  template <class... Parts>
  explicit Fingerprint(const Parts&... parts) {
    (add(parts), ...);
  }

  std::uint64_t value() const { return value_; }

  template <class Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  void add(Number number) {
    value_ = random_bits(value_, static_cast<std::uint64_t>(number));
  }
  template <std::ranges::sized_range List>
  void add(const List& list) {
    add(std::ranges::size(list));
    for (const auto& item : list) add(item);
  }
  template <class Part>
  void add(const std::optional<Part>& part) {
    add(part.has_value());
    if (part) add(*part);
  }
  template <class... Parts>
  void add(const LaterOptions<Parts...>& options) {
    if (options.are_given) add(std::make_from_tuple<Fingerprint>(options.parts));
  }
  void add(std::string_view text) { value_ = named_key(scramble(value_), text); }
  void add(const std::string& text) { add(std::string_view(text)); }
  void add(WholeNumber number) { add(static_cast<std::int64_t>(number)); }
  void add(const Fingerprint& other) { add(other.value_); }
  void add(double number);
  void add(const Tensor& tensor);
  void add(const Operand& operand);
  void add(const Array& array);
  void add(const Axes& axes) { add(axes.list); }
  void add(const Sizes& sizes) { add(sizes.list); }
  void add(const Init& init) { add(Fingerprint(init.kind, init.scale)); }
  void add(const Margin& margin) { add(Fingerprint(margin.before, margin.after)); }
  void add(const Slice& slice) { add(Fingerprint(slice.start, slice.stop, slice.step)); }
  void add(const Subscripts::Item& item) {
    add(Fingerprint(item.position, item.slice, item.indices));
  }

 private:
  std::uint64_t value_ = 0;
};

}  // namespace einloom
