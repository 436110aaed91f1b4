#include "targets/cpu/loops/tile_joining.h"

#include <algorithm>
#include <ranges>

namespace einloom::cpu {
namespace {

using ir::Scalar;

bool applies(const TileOperation& operation, Scalar scalar) {
  return operation.function == scalar_function(scalar, DType::f32);
}

class Joiner {
 public:
  explicit Joiner(TileProgram& program)
      : streams_(program.streams),
        body_(program.body),
        reads_(program.register_points.size()),
        producers_(reads_.size()) {
    for (TileOperation& operation : body_) {
      if (operation.out.kind == Place::Kind::registers)
        producers_[operation.out.index] = &operation;
      for (Place place : operation.in) {
        if (place.kind == Place::Kind::registers) ++reads_[place.index];
      }
    }
  }

  void run() {
    // From the end, so that a sum takes the last product of a chain before that takes its own.
    for (TileOperation& operation : std::views::reverse(body_)) {
      join_pair(operation, Scalar::relu, Scalar::add, Compound::relu_of_sum);
      join_pair(operation, Scalar::select, Scalar::less, Compound::choice_by_less);
      if (applies(operation, Scalar::divide)) join_root(operation);
      for (const Scalar scalar : {Scalar::add, Scalar::subtract, Scalar::multiply}) {
        if (applies(operation, scalar)) join_products(operation, scalar);
      }
      join_weighted_square(operation);
      join_bounded_square(operation);
    }
    for (TileOperation& operation : body_) join_total_of_squares(operation);
    std::erase_if(body_, [](const TileOperation& each) { return each.function == nullptr; });
  }

 private:
  /// Whether `place` is the result of `scalar`, and is read only once.
  bool can_absorb(Place place, Scalar scalar) const {
    return place.kind == Place::Kind::registers && reads_[place.index] == 1 &&
           producers_[place.index] != nullptr && applies(*producers_[place.index], scalar);
  }

  /// Puts the `count` operands of an operand's producer in its place, and drops that producer.
  void absorb(TileOperation& operation, int operand, int count) {
    TileOperation& producer = *producers_[operation.in[operand].index];
    std::shift_right(operation.in.begin() + operand, operation.in.end(), count - 1);
    std::shift_right(operation.mask.begin() + operand, operation.mask.end(), count - 1);
    std::copy_n(producer.in.begin(), count, &operation.in[operand]);
    std::copy_n(producer.mask.begin(), count, &operation.mask[operand]);
    producer.function = nullptr;
  }

  /// Where `outer` has the binary `inner` as its first operand.
  void join_pair(TileOperation& operation, Scalar outer, Scalar inner, Compound both) {
    if (!applies(operation, outer) || !can_absorb(operation.in[0], inner)) return;
    operation.function = compound_function(both);
    absorb(operation, 0, 2);
  }

  void join_products(TileOperation& operation, Scalar scalar) {
    const std::array is_product = {can_absorb(operation.in[0], Scalar::multiply),
                                   can_absorb(operation.in[1], Scalar::multiply)};
    if (!is_product[0] && !is_product[1]) return;
    operation.function = function_of_products(scalar, is_product);
    for (const int side : {1, 0}) {
      if (is_product[side]) absorb(operation, side, 2);
    }
  }

  void join_root(TileOperation& quotient) {
    if (!can_absorb(quotient.in[1], Scalar::add)) return;
    if (!can_absorb(producers_[quotient.in[1].index]->in[0], Scalar::sqrt)) return;
    quotient.function = compound_function(Compound::quotient_by_root);
    absorb(quotient, 1, 2);
    absorb(quotient, 1, 1);
  }

  /// The producer of `place`, if that multiplies a value by itself.
  TileOperation* square_at(Place place) const {
    TileOperation* producer =
        place.kind == Place::Kind::registers ? producers_[place.index] : nullptr;
    const bool is_square = producer != nullptr && applies(*producer, Scalar::multiply) &&
                           producer->in[0] == producer->in[1];
    return is_square ? producer : nullptr;
  }

  /// AdamW's second moment.
  void join_weighted_square(TileOperation& sum) {
    if (sum.function != function_of_products(Scalar::add, {true, true}) || sum.mask[0] != 0 ||
        !can_absorb(sum.in[2], Scalar::multiply))
      return;
    TileOperation& scaled = *producers_[sum.in[2].index];
    if (scaled.mask[0] != 0 || scaled.in[1] != sum.in[3]) return;
    sum.function = compound_function(Compound::weighted_square);
    sum.in[2] = scaled.in[0];
    sum.mask[2] = 0;
    scaled.function = nullptr;
  }

  /// An optimizer's guard against gradients that are not finite.
  void join_bounded_square(TileOperation& choice) {
    if (choice.function != compound_function(Compound::choice_by_less)) return;
    TileOperation* square = square_at(choice.in[0]);
    if (square == nullptr || square->in[0] != choice.in[2] || choice.mask[1] != 0 ||
        choice.mask[3] != 0)
      return;
    if (--reads_[choice.in[0].index] == 0) square->function = nullptr;
    choice.function = compound_function(Compound::bounded_by_square);
    choice.in = {choice.in[2], choice.in[1], choice.in[3]};
    choice.mask = {choice.mask[2]};
  }

  /// The total takes the place of the square, since a later write may overwrite the operand.
  void join_total_of_squares(TileOperation& total) {
    if (total.function != memory_.of_floats.accumulate[static_cast<int>(ir::Combine::sum)]) return;
    TileOperation* square = square_at(total.in[0]);
    if (square == nullptr || reads_[total.in[0].index] != 1 || square->level != total.level ||
        square->mask[0] == 0 || streams_[total.stream].runs.stride != 0)
      return;
    total.function = memory_.accumulate_squares;
    total.in[0] = square->in[0];
    *square = total;
    total.function = nullptr;
  }

  const MemoryFunctions memory_ = memory_functions();
  const std::vector<Stream>& streams_;
  std::vector<TileOperation>& body_;
  std::vector<int> reads_;                 // of each register
  std::vector<TileOperation*> producers_;  // null for one of the prologue
};

using Masks = std::array<std::int64_t, most_operands>;

bool is_adamw(std::span<const TileOperation, 4> chain) {
  const auto is = [](const TileOperation& operation, TileFunction function, Masks mask) {
    return operation.function == function && operation.mask == mask;
  };
  const TileOperation &mean = chain[0], &square = chain[1], &quotient = chain[2],
                      &weight = chain[3];
  constexpr Masks weighted = {0, -1, 0, -1};
  return is(mean, function_of_products(Scalar::add, {true, true}), weighted) &&
         is(square, compound_function(Compound::weighted_square), weighted) &&
         is(quotient, compound_function(Compound::quotient_by_root), {-1, -1}) &&
         is(weight, function_of_products(Scalar::subtract, {true, true}), weighted) &&
         square.in[3] == mean.in[3] && mean.out != mean.in[3] && mean.out != square.out &&
         quotient.in[0] == mean.out && quotient.in[1] == square.out && weight.in[3] == quotient.out;
}

}  // namespace

void join_operations(TileProgram& program) { Joiner(program).run(); }

void chain_operations(TileProgram& program) {
  const std::span body = program.body;
  for (std::size_t i = 0; i + 4 <= body.size(); ++i) {
    if (!is_adamw(body.subspan(i).first<4>())) continue;
    const bool guards = i >= 2 && body[i - 2].function == memory_functions().accumulate_squares &&
                        program.streams[body[i - 2].stream].runs.starts.size() == 1 &&
                        body[i - 1].function == compound_function(Compound::bounded_by_square) &&
                        body[i - 1].in[0] == body[i - 2].in[0] && body[i - 1].out == body[i].in[3];
    TileOperation& first = body[guards ? i - 2 : i];
    first.function = adamw_function(guards);
    first.length = guards ? 6 : 4;
  }
}

}  // namespace einloom::cpu
