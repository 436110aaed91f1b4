// The source of a loop's kernel. For each line, a pass over its points computes the next row
// reductions, and a last pass stores. So all loads of a point come before its stores.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/dtype.h"
#include "targets/cuda/kernel_writer.h"
#include "targets/cuda/tiling.h"

namespace einloom::cuda {
namespace {

using plan::Instruction;
using Kind = Instruction::Kind;
using Numbers = std::vector<int>;  // of instructions

// How many loaded values a thread keeps between the passes, rather than load them again.
constexpr std::int64_t most_kept_values = 64;

std::string_view value_type(DType dtype) {
  return memory_type(is_float(dtype) ? DType::f32 : tensor_type(dtype));
}

std::string cast(const std::string& value, DType from, DType to) {
  if (to == DType::boolean) return value + " != 0";
  if (to == DType::i32 && is_float(from)) return fmt::format("saturated({})", value);
  return fmt::format("static_cast<{}>({})", memory_type(to), value);
}

// In the source, instruction i has the value v<i>, the vector in memory m<i> and the running total
// t<i>. A thread is at element e of its chunk c.
class LoopWriter {
 public:
  LoopWriter(Launches& launches, const plan::Loop& loop, const Tiling& tiling)
      : launches_(launches),
        out_(launches, "reduction.cuh"),
        domain_(loop.domain),
        body_(loop.body),
        tiling_(tiling) {
    for (const Instruction& line : body_) analyze(line);
    const Numbers loads = those([&](int i) { return body_[i].kind == Kind::load && varies_[i]; });
    keeps_loads_ = stages_ > 0 && tiling.fits_registers() &&
                   std::ssize(loads) * tiling.chunks * tiling.width <= most_kept_values;
  }

  void write() && {
    const Numbers totals = those([&](int i) { return body_[i].kind == Kind::accumulate; });
    write_place_in_grid();
    for (int i : totals) start_total(i);
    out_.open("for (Index first = strip * {}; first < {}; first += {})", tiling_.groups,
              tiling_.outer, tiling_.strips * tiling_.groups);
    write_line();
    out_.close();
    for (int i : totals) finish_total(i);
    out_.launch(
        {.name = "loop", .blocks = tiling_.strips * tiling_.slabs, .threads = tiling_.threads()},
        "loop " + to_text(domain_));
  }

 private:
  void analyze(const Instruction& line) {
    bool varies = line.kind == Kind::accumulate;
    int stage = 0;
    for (int operand : line.operands) {
      varies = varies || varies_[operand];
      stage = std::max(stage, stage_[operand]);
    }
    if (line.kind == Kind::load || line.kind == Kind::store) {
      const auto along = std::span(line.access.strides).subspan(tiling_.inner_axis);
      varies = std::ranges::count(along, 0) < std::ssize(along);
    }
    varies_.push_back(varies && line.kind != Kind::reduce);
    stage_.push_back(stage + (line.kind == Kind::reduce));
    stages_ = std::max(stages_, stage_.back());
    const bool has_memory = line.has_access() && launches_.buffer(line.access).has_memory();
    pointers_.push_back(!has_memory     ? ""
                        : line.writes() ? out_.write(line.access)
                                        : out_.read(line.access));
  }

  Numbers those(const std::function<bool(int)>& holds) const {
    Numbers numbers;
    for (int i = 0; i < body_.size(); ++i) {
      if (holds(i)) numbers.push_back(i);
    }
    return numbers;
  }

  void write_place_in_grid() {
    std::int64_t largest = element_count(domain_);
    for (const Instruction& line : body_) {
      if (line.has_access()) largest = std::max(largest, launches_.buffer(line.access).elements);
    }
    out_.line("using Index = {};", largest < (1 << 30) ? "int" : "long long");
    out_.line("const int lane = threadIdx.x % {0}, group = threadIdx.x / {0};", tiling_.lanes);
    out_.line("const Index slab = blockIdx.x % {0}, strip = blockIdx.x / {0};", tiling_.slabs);
  }

  void write_line() {
    out_.line("const bool is_live = first + group < {};", tiling_.outer);
    // A group without a line repeats another, so that it meets every barrier.
    out_.line("const Index line = is_live ? first + group : first;");
    write_coordinates("line", 0, tiling_.inner_axis);
    if (keeps_loads_) keep_loads();
    for (int stage = 0; stage <= stages_; ++stage) {
      reduce(those([&](int i) { return stage_[i] == stage && body_[i].kind == Kind::reduce; }));
      for (int i = 0; i < body_.size(); ++i) {
        const bool is_defined = body_[i].writes() || body_[i].kind == Kind::reduce;
        if (stage_[i] == stage && !varies_[i] && !is_defined) define(i);
      }
    }
    const Numbers once = those([&](int i) { return body_[i].writes() && !varies_[i]; });
    // Work in place must not overwrite what another lane has yet to load.
    if (tiling_.lanes > 1 && std::ranges::any_of(once, [&](int i) { return is_loaded_too(i); }))
      out_.line("__syncthreads();");
    out_.line("if (!is_live) continue;");
    pass(those([&](int i) { return body_[i].writes() && varies_[i]; }));
    for (int i : once) out_.line("if (lane == 0) {} = {};", element(i), stored(i));
  }

  bool is_loaded_too(int store) const {
    return std::ranges::any_of(body_, [&](const Instruction& line) {
      return line.kind == Kind::load && line.access.buffer == body_[store].access.buffer;
    });
  }

  void write_coordinates(std::string_view position, int first, int end) {
    for (int axis = first; axis < end; ++axis) {
      const std::int64_t inside = element_count(std::span(domain_).first(end).subspan(axis + 1));
      out_.line("const Index i{} = {} / {}{};", axis, position, inside,
                axis > first ? fmt::format(" % {}", domain_[axis]) : "");
    }
  }

  /// Where an access is, at the start of a chunk.
  std::string position(int i) const {
    std::vector<std::string> terms;
    for (int axis = 0; axis < domain_.size(); ++axis) {
      if (const std::int64_t stride = body_[i].access.strides[axis]; stride != 0)
        terms.push_back(fmt::format("i{} * {}", axis, stride));
    }
    return terms.empty() ? "0" : fmt::format("{}", fmt::join(terms, " + "));
  }
  std::string position_of_element(int i) const {
    if (!varies_[i]) return position(i);
    return fmt::format("{} + e * {}", position(i),
                       domain_.empty() ? 0 : body_[i].access.strides.back());
  }
  std::string element(int i) const {
    return fmt::format("{}[{}]", pointers_[i], position_of_element(i));
  }

  std::string_view type_in_memory(int i) const {
    return memory_type(launches_.dtype(body_[i].access));
  }
  std::string pack_type(int i) const {
    return fmt::format("Pack<{}, {}>", type_in_memory(i), tiling_.width);
  }
  bool is_packed(int i) const {
    const plan::Access& access = body_[i].access;
    const auto is_aligned = [&](std::int64_t distance) { return distance % tiling_.width == 0; };
    return tiling_.width > 1 && access.strides.back() == 1 && is_aligned(access.offset) &&
           std::all_of(access.strides.begin(), access.strides.end() - 1, is_aligned);
  }
  bool loads_vector(int i) const {
    return body_[i].kind == Kind::load && varies_[i] && !pointers_[i].empty();
  }
  std::string vector(int i) const { return fmt::format("m{}{}", i, keeps_loads_ ? "[c]" : ""); }

  void open_chunks() {
    out_.line("#pragma unroll {}", tiling_.fits_registers() ? tiling_.chunks : 2);
    out_.open("for (int c = 0; c < {}; ++c)", tiling_.chunks);
    out_.line("const Index column = ((slab + c) * {} + lane) * {};", tiling_.lanes, tiling_.width);
  }
  void enter_chunk() {
    out_.line("if (column >= {}) continue;", tiling_.inner);
    write_coordinates("column", tiling_.inner_axis, static_cast<int>(domain_.size()));
  }
  void open_elements() {
    out_.line("#pragma unroll");
    out_.open("for (int e = 0; e < {}; ++e)", tiling_.width);
  }

  void load_vector(int i) {
    if (is_packed(i)) {
      out_.line("{} = load<{}>({} + {});", vector(i), tiling_.width, pointers_[i], grouped(i));
      return;
    }
    open_elements();
    out_.line("{}.at[e] = {};", vector(i), element(i));
    out_.close();
  }

  void store_vector(int i) {
    if (is_packed(i)) {
      out_.line("store({} + {}, m{});", pointers_[i], grouped(i), i);
      return;
    }
    open_elements();
    out_.line("{} = m{}.at[e];", element(i), i);
    out_.close();
  }

  std::string grouped(int i) const { return "(" + position(i) + ")"; }

  void keep_loads() {
    const Numbers loads = those([&](int i) { return loads_vector(i); });
    for (int i : loads) out_.line("{} m{}[{}];", pack_type(i), i, tiling_.chunks);
    open_chunks();
    enter_chunk();
    for (int i : loads) load_vector(i);
    out_.close();
  }

  std::string loaded(int i) const {
    const plan::Buffer& buffer = launches_.buffer(body_[i].access);
    if (buffer.kind == plan::Buffer::Kind::literal) return literal(buffer.fill, buffer.dtype);
    if (buffer.kind == plan::Buffer::Kind::counter)
      return fmt::format("{} + {}", body_[i].access.offset, position_of_element(i));
    return varies_[i] ? vector(i) + ".at[e]" : element(i);
  }

  std::string stored(int i) const {
    return fmt::format("static_cast<{}>(v{})", type_in_memory(i), body_[i].operands[0]);
  }

  void define(int i) {
    const Instruction& line = body_[i];
    std::string value;
    if (line.kind == Kind::load) {
      value = loaded(i);
    } else if (line.kind == Kind::cast) {
      value = cast(fmt::format("v{}", line.operands[0]), body_[line.operands[0]].dtype, line.dtype);
    } else {
      value = fmt::format("scalar::{}(v{})", ir::info(line.scalar).name,
                          fmt::join(line.operands, ", v"));
    }
    out_.line("const {} v{} = {};", value_type(line.dtype), i, value);
  }

  /// The instructions that vary along the line and that `roots` need, in order.
  Numbers needed_by(const Numbers& roots) const {
    std::vector<bool> needed(body_.size());
    for (int root : roots) needed[body_[root].operands[0]] = true;
    for (auto i = std::ssize(body_) - 1; i >= 0; --i) {
      if (!needed[i] || !varies_[i]) continue;
      for (int operand : body_[i].operands) needed[operand] = true;
    }
    return those([&](int i) { return needed[i] && varies_[i]; });
  }

  /// Visits the line's points for the sake of some reductions, stores or totals.
  void pass(const Numbers& roots) {
    if (roots.empty()) return;
    const Numbers needed = needed_by(roots);
    Numbers stores = roots;
    std::erase_if(stores, [&](int i) { return body_[i].kind != Kind::store; });
    open_chunks();
    enter_chunk();
    for (int i : needed) {
      if (keeps_loads_ || !loads_vector(i)) continue;
      out_.line("{} m{};", pack_type(i), i);
      load_vector(i);
    }
    for (int i : stores) out_.line("{} m{};", pack_type(i), i);
    open_elements();
    for (int i : needed) define(i);
    for (int i : roots) consume(i);
    out_.close();
    for (int i : stores) store_vector(i);
    out_.close();
  }

  void consume(int i) {
    if (body_[i].kind == Kind::store) {
      out_.line("m{}.at[e] = {};", i, stored(i));
      return;
    }
    out_.line("t{0}{1} = combined<Combine::{2}>(t{0}{1}, v{3});", i,
              body_[i].kind == Kind::accumulate ? "[c][e]" : "", name_of(body_[i].combine),
              body_[i].operands[0]);
  }

  std::string_view total_type(int i) const { return value_type(body_[i].dtype); }
  std::string identity(int i) const {
    return literal(ir::identity_of(body_[i].combine, body_[i].dtype), body_[i].dtype);
  }

  void reduce(const Numbers& reductions) {
    for (int i : reductions) out_.line("{} t{} = {};", total_type(i), i, identity(i));
    pass(reductions);
    for (int i : reductions) {
      out_.line("const {0} v{1} = across<Combine::{2}, 1, {3}>(t{1});", total_type(i), i,
                name_of(body_[i].combine), tiling_.lanes);
    }
  }

  void start_total(int i) {
    out_.line("{} t{}[{}][{}];", total_type(i), i, tiling_.chunks, tiling_.width);
    open_chunks();
    open_elements();
    out_.line("t{}[c][e] = {};", i, identity(i));
    out_.close();
    out_.close();
  }

  void finish_total(int i) {
    open_chunks();
    write_coordinates("column", tiling_.inner_axis, static_cast<int>(domain_.size()));
    open_elements();
    out_.line("const auto total = across<Combine::{}, {}, {}>(t{}[c][e]);",
              name_of(body_[i].combine), tiling_.lanes, tiling_.threads(), i);
    out_.line("if (group == 0 && column < {0}) {1}[strip * {0} + {2}] = static_cast<{3}>(total);",
              tiling_.inner, pointers_[i], position_of_element(i), type_in_memory(i));
    out_.close();
    out_.close();
  }

  Launches& launches_;
  KernelWriter out_;
  const Shape& domain_;
  const std::vector<Instruction>& body_;
  const Tiling& tiling_;
  // For each instruction.
  std::vector<bool> varies_;           // along a line
  std::vector<int> stage_;             // how many row reductions it waits for, one after another
  std::vector<std::string> pointers_;  // empty unless it touches memory
  int stages_ = 0;
  bool keeps_loads_ = false;
};

}  // namespace

void add_loop_kernel(Launches& launches, const plan::Loop& loop, const Tiling& tiling) {
  LoopWriter(launches, loop, tiling).write();
}

}  // namespace einloom::cuda
