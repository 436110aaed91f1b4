#include "plan/loop.h"

#include <algorithm>

namespace einloom::plan {
namespace {

using Kind = Instruction::Kind;

/// Changes the shape of the domain. Every access must allow that.
void reshape_domain(Loop& loop, const Shape& domain) {
  if (domain == loop.domain) return;
  for (Instruction& line : loop.body) {
    if (!line.has_access()) continue;
    line.access.strides = strides_after_reshape(loop.domain, line.access.strides, domain).value();
  }
  loop.domain = domain;
}

/// Joins neighbouring axes that every access walks as one, except at the start of the rows.
void coalesce(Loop& loop) {
  Shape domain;
  std::int64_t points = 1;  // in the axes inside the present one
  int inner = -1;
  for (int axis = static_cast<int>(loop.domain.size()) - 1; axis >= 0; --axis) {
    if (loop.domain[axis] == 1) continue;
    const auto continues = [&](const Instruction& line) {
      const Shape& strides = line.access.strides;
      return !line.has_access() || strides[axis] == strides[inner] * loop.domain[inner];
    };
    if (inner >= 0 && points != loop.row_length && std::ranges::all_of(loop.body, continues)) {
      domain.front() *= loop.domain[axis];
    } else {
      domain.insert(domain.begin(), loop.domain[axis]);
    }
    points *= loop.domain[axis];
    inner = axis;
  }
  reshape_domain(loop, domain);
}

/// Whether `small` has a point for each row of `large`, and may be repeated along that row.
bool runs_once_per_row(const Loop& small, const Loop& large) {
  return small.row_length == 1 && large.row_length > 1 &&
         element_count(small.domain) * large.row_length == element_count(large.domain) &&
         std::ranges::count(small.body, Kind::accumulate, &Instruction::kind) == 0;
}

void repeat_along_rows(Loop& loop, std::int64_t row_length) {
  loop.domain.push_back(row_length);
  loop.row_length = row_length;
  for (Instruction& line : loop.body) {
    if (line.has_access()) line.access.strides.push_back(0);
  }
}

bool have_same_points(const Loop& a, const Loop& b) {
  return element_count(a.domain) == element_count(b.domain) &&
         (a.row_length == b.row_length || a.row_length == 1 || b.row_length == 1);
}

/// Appends the body of `consumer`, which has the same domain.
bool append(Loop& loop, Loop consumer) {
  const auto producer_size = std::ssize(loop.body);
  loop.body.reserve(producer_size + consumer.body.size());
  std::vector<int> moved_to;
  moved_to.reserve(consumer.body.size());
  for (Instruction& line : consumer.body) {
    std::optional<int> known;
    for (int i = 0; line.has_access() && i < producer_size; ++i) {
      const Instruction& earlier = loop.body[i];
      if (earlier.access.buffer != line.access.buffer) continue;
      const bool same_place = earlier.access == line.access;
      if (earlier.writes() && !(same_place && earlier.kind == Kind::store && !line.writes()))
        return false;
      if (same_place) known = earlier.writes() ? earlier.operands[0] : i;
    }
    moved_to.push_back(known.value_or(loop.body.size()));
    if (known) continue;
    for (int& operand : line.operands) operand = moved_to[operand];
    loop.body.push_back(std::move(line));
  }
  return true;
}

/// Whether `write` of `value` is as good as no write: the old value stored, or zeros added up.
bool changes_nothing(const Instruction& write, const Instruction& value,
                     std::span<const Buffer> buffers) {
  if (write.kind == Kind::store) return value.access == write.access;
  if (write.combine != ir::Combine::sum || value.kind != Kind::load) return false;
  const Buffer& source = buffers[value.access.buffer];
  return source.kind == Buffer::Kind::literal && source.fill == 0;
}

}  // namespace

LoopBuilder::LoopBuilder(const Plan& plan, const Shape& shape, Order order)
    : plan_(plan), order_(std::move(order)) {
  for (int axis : order_) loop_.domain.push_back(shape[axis]);
}

Instruction LoopBuilder::accessing(Kind kind, const View& view) const {
  return {
      .kind = kind, .dtype = plan_.buffers[view.buffer].dtype, .access = permuted(view, order_)};
}

int LoopBuilder::load(const View& view) {
  Instruction line = accessing(Kind::load, view);
  const auto same = std::ranges::find(loop_.body, line.access, &Instruction::access);
  return same == loop_.body.end() ? add(std::move(line))
                                  : static_cast<int>(same - loop_.body.begin());
}

int LoopBuilder::add(Instruction instruction) {
  loop_.body.push_back(std::move(instruction));
  return static_cast<int>(loop_.body.size()) - 1;
}

void LoopBuilder::store(int value, const View& view) {
  loop_.body[add(accessing(Kind::store, view))].operands = {value};
}

void LoopBuilder::accumulate(int value, ir::Combine combine, const View& view) {
  Instruction& line = loop_.body[add(accessing(Kind::accumulate, view))];
  line.operands = {value};
  line.combine = combine;
}

Loop LoopBuilder::finish(std::int64_t row_length) {
  loop_.row_length = row_length;
  coalesce(loop_);
  return std::move(loop_);
}

std::optional<Loop> merged(const Loop& producer, const Loop& consumer) {
  const bool repeat_producer = runs_once_per_row(producer, consumer);
  const bool repeat_consumer = runs_once_per_row(consumer, producer);
  if (!repeat_producer && !repeat_consumer && !have_same_points(producer, consumer))
    return std::nullopt;

  Loop first = producer;
  Loop second = consumer;
  if (repeat_producer) repeat_along_rows(first, second.row_length);
  if (repeat_consumer) repeat_along_rows(second, first.row_length);
  const std::optional<Shape> domain = common_refinement(first.domain, second.domain);
  if (!domain) return std::nullopt;
  reshape_domain(first, *domain);
  reshape_domain(second, *domain);
  first.row_length = std::max(first.row_length, second.row_length);
  if (!append(first, std::move(second))) return std::nullopt;
  return first;
}

void remove_stores(Loop& loop, const std::function<bool(const Instruction&)>& is_dead) {
  std::vector<bool> needed(loop.body.size());
  for (auto i = std::ssize(loop.body) - 1; i >= 0; --i) {
    const Instruction& line = loop.body[i];
    if (line.writes()) needed[i] = !is_dead(line);
    if (!needed[i]) continue;
    for (int operand : line.operands) needed[operand] = true;
  }
  std::vector<Instruction> body;
  body.reserve(loop.body.size());
  std::vector<int> moved_to(loop.body.size());
  for (std::size_t i = 0; i < loop.body.size(); ++i) {
    if (!needed[i]) continue;
    moved_to[i] = static_cast<int>(body.size());
    body.push_back(std::move(loop.body[i]));
    for (int& operand : body.back().operands) operand = moved_to[operand];
  }
  loop.body = std::move(body);
  coalesce(loop);
}

std::optional<Access> take_guard(Loop& loop, std::span<const Buffer> buffers) {
  std::vector<Instruction>& body = loop.body;
  int guard = -1;
  for (const Instruction& line : body) {
    if (!line.writes()) continue;
    const Instruction& choice = body[line.operands[0]];
    if (choice.kind != Kind::scalar || choice.scalar != ir::Scalar::select ||
        !changes_nothing(line, body[choice.operands[2]], buffers) ||
        (guard >= 0 && guard != choice.operands[0]) ||
        body[choice.operands[0]].access.buffer == line.access.buffer) {
      return std::nullopt;
    }
    guard = choice.operands[0];
  }
  Access place = body.at(guard).access;
  if (body[guard].kind != Kind::load || !buffers[place.buffer].has_memory() ||
      std::ranges::count(place.strides, 0) != place.strides.size()) {
    return std::nullopt;
  }
  for (Instruction& line : body) {
    if (line.writes()) line.operands[0] = body[line.operands[0]].operands[1];
  }
  remove_stores(loop, [](const Instruction&) { return false; });
  return place;
}

}  // namespace einloom::plan
