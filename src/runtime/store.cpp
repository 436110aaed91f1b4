#include "runtime/store.h"

#include <cmath>
#include <numbers>

#include "base/dtype.h"
#include "base/error.h"
#include "base/names.h"
#include "base/random.h"
#include "ops/adapters.h"

namespace einloom {
namespace {

/// `he` and `glorot` as the plain distributions that they are for this shape.
Init resolve_fans(Init init, const Shape& shape) {
  const auto elements = static_cast<double>(element_count(shape));
  const double fan_in = shape.size() < 2 ? elements : elements / static_cast<double>(shape[0]);
  const double fan_out = shape.size() < 2 ? elements : elements / static_cast<double>(shape[1]);
  if (init.kind == Init::Kind::he) return init::normal(init.scale * std::sqrt(2 / fan_in));
  if (init.kind != Init::Kind::glorot) return init;
  return init::uniform(init.scale * std::sqrt(6 / (fan_in + fan_out)));
}

double draw(Init init, std::uint64_t key, std::int64_t index) {
  if (init.kind == Init::Kind::constant) return init.scale;
  const double first = random_uniform(key, 2 * index);
  if (init.kind == Init::Kind::uniform) return init.scale * (2 * first - 1);
  const double angle = 2 * std::numbers::pi * random_uniform(key, 2 * index + 1);
  return init.scale * std::sqrt(-2 * std::log1p(-first)) * std::cos(angle);
}

}  // namespace

bool CompleteFile::may_lack(const std::string& name) const {
  return path.empty() || matches_any(allow_missing, name);
}

void CompleteFile::fail_missing_weight(const std::string& name, std::string_view similar) const {
  constexpr std::string_view remedy =
      "If it is meant to be new, name it in LoadOptions::allow_missing";
  if (skipped.contains(name))
    fail("{}: the model uses {:?}, which was skipped. {}", path, name, remedy);
  const std::string hint =
      similar.empty() ? "" : fmt::format(", but an unused one of that shape, {:?}", similar);
  fail("{}: it has no weight {:?}{}. {}", path, name, hint, remedy);
}

Array initial_values(const ir::Input& input, std::uint64_t seed) {
  Array values(input.type.dtype, input.type.shape);
  const Init init = resolve_fans(input.init, input.type.shape);
  if (init.kind == Init::Kind::constant && init.scale == 0) return values;
  const std::uint64_t key = named_key(named_key(seed, "init"), input.name);
  for (std::int64_t i = 0, count = values.size(); i < count; ++i) {
    store_element(values.bytes().data(), i, values.dtype(), draw(init, key, i));
  }
  return values;
}

namespace detail {

const Store::Entry* Store::find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

Buffer& Store::create(const std::string& name, const Stored& stored,
                      std::span<const std::byte> contents) {
  std::unique_ptr<Buffer> buffer = target_->allocate(stored);
  buffer->write(contents);
  return insert(name, stored, std::move(buffer));
}

Buffer& Store::insert(const std::string& name, const Stored& stored,
                      std::unique_ptr<Buffer> buffer) {
  ensure(!entries_.contains(name), "the entry exists already");
  return *entries_.emplace(name, Entry{stored, std::move(buffer)}).first->second.buffer;
}

Buffer& Store::buffer_for(const ir::Input& input) {
  const bool is_weight = input.role == ir::Role::weight && !is_adapter_name(input.name);
  if (!entries_.contains(input.name)) {
    if (is_weight && !complete_file_.may_lack(input.name))
      complete_file_.fail_missing_weight(input.name);
    // The device's memory comes first, so that a weight that is too large is refused at once.
    std::unique_ptr<Buffer> buffer = target_->allocate({input.type});
    buffer->write(initial_values(input, seed_).bytes());
    entries_.emplace(input.name, Entry{{input.type}, std::move(buffer), Source::init});
  }
  Entry& entry = entries_.at(input.name);
  if (entry.stored.type != input.type) {
    fail("{:?} was traced as {}, but has since been created as {}", input.name, to_text(input.type),
         to_text(entry.stored.type));
  }
  entry.used_as_weight |= is_weight;
  entry.used_as_state |= input.role == ir::Role::state;
  return *entry.buffer;
}

TraceOptions Store::trace_options(bool training, const std::optional<LoraOptions>& lora) const {
  const auto stored = [this](const std::string& name) {
    const Entry* entry = find(name);
    return entry != nullptr ? std::optional(entry->stored) : std::nullopt;
  };
  return {training, stored, lora ? std::make_shared<Adapters>(*lora) : nullptr};
}

std::uint64_t Store::next_random_key() {
  return random_bits(named_key(seed_, "program"), keys_drawn_++);
}

}  // namespace detail
}  // namespace einloom
