// Products with the matrices that indices pick. Each share sorts the rows by expert, and multiplies
// a batch of one expert's rows at a time. The shares divide every expert's product among them, so
// their work is equal however the rows are routed.
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "targets/cpu/operands.h"
#include "targets/cpu/products/blocked_product.h"

namespace einloom::cpu {
namespace {

/// One of the indices `[t u]`.
struct Route {
  std::int32_t token, place;
};
using Routes = std::span<const Route>;

/// A tensor `[t u|1 c]`, which has a row for each route.
class RoutedRows {
 public:
  RoutedRows(const plan::View& view, const Environment& environment)
      : first_(environment.address<float>(view)),
        token_stride_(view.strides[0]),
        place_stride_(view.strides[1]) {}

  std::int64_t offset_of(Route route) const {
    return route.token * token_stride_ + route.place * place_stride_;
  }
  Matrix from(Route route, std::int64_t column) const {
    return {first_ + offset_of(route) + column};
  }

  void gather(Routes routes, Range columns, Matrix panel) const {
    for (const Route& route : routes) {
      pack(from(route, columns.begin), 1, columns.size(), panel);
      panel = panel.from_row(1);
    }
  }

 private:
  float* first_;
  std::int64_t token_stride_, place_stride_;
};

class ExpertKernel : public PanelKernel {
 protected:
  ExpertKernel(const plan::Call& call, const Environment& environment)
      : x(call.inputs[0], environment),
        indices(matrix_of<std::int32_t>(call.inputs[2], environment)),
        experts(std::get<ir::Experts>(call.attributes).count),
        tokens(call.inputs[2].shape[0]),
        used(call.inputs[2].shape[1]),
        in(call.inputs[0].shape[2]),
        routes_(reserve(tokens * used * sizeof(Route))),
        starts_(reserve((experts + 2) * sizeof(std::int32_t))) {}

  bool is_expert(std::int32_t index) const { return index >= 0 && index < experts; }

  /// Sorts the routes of these tokens, for `routes_to`.
  void sort_routes(Range some, Share share) const {
    const auto for_each_route = [&](auto visit) {
      for (auto token = static_cast<std::int32_t>(some.begin); token < some.end; ++token) {
        for (std::int32_t place = 0; place < used; ++place) {
          if (const std::int32_t index = indices.at(token, place); is_expert(index))
            visit(index, Route{token, place});
        }
      }
    };
    // Counted two places ahead, the sums come to rest at each expert's start once it is filled.
    const std::span starts(scratch_at<std::int32_t>(share, starts_), experts + 2);
    std::ranges::fill(starts, 0);
    for_each_route([&](std::int32_t expert, Route) { ++starts[expert + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    auto* routes = scratch_at<Route>(share, routes_);
    for_each_route([&](std::int32_t expert, Route route) { routes[starts[expert + 1]++] = route; });
  }

  Routes routes_to(std::int64_t expert, Share share) const {
    const auto* starts = scratch_at<std::int32_t>(share, starts_);
    const auto* routes = scratch_at<Route>(share, routes_);
    return {routes + starts[expert], routes + starts[expert + 1]};
  }

  /// Takes the first of the fewest equal batches of at most `most` from `routes`.
  static Routes next_batch(Routes& routes, std::int64_t most) {
    const Routes batch = routes.first(divide_up(routes.size(), divide_up(routes.size(), most)));
    routes = routes.subspan(batch.size());
    return batch;
  }

  RoutedRows x;
  Strided<const std::int32_t> indices;
  std::int64_t experts, tokens, used, in;

 private:
  std::size_t routes_, starts_;
};

/// The rows of the grid are tokens, so one share adds up all of a token's experts, in their order.
class ExpertMatmul final : public ExpertKernel {
 public:
  ExpertMatmul(const plan::Call& call, const Environment& environment)
      : ExpertKernel(call, environment),
        result_(call.results[0], environment),
        out_(call.results[0].shape[2]),
        sums_(call.results[0].shape[1] < used),
        weights_(call, environment),
        product_(weights_[0], divide_up(tokens * used, experts), out_, in, environment.may_round),
        unit_(product_.work(1, tokens, out_).unit),
        work_(reserve(product_.scratch_bytes())) {
    const std::int64_t units = divide_up(out_, unit_);
    const std::int64_t routes = tokens * used;
    const auto lines = [&](std::int64_t rows) { return rows + std::min(rows, experts) * decoding; };
    divide(tokens * units, static_cast<double>(out_ * in) * static_cast<double>(lines(routes)) / 2,
           environment.threads);
    grid_ = Grid::cheapest(shares(), [&](Grid grid) {
      return lines(divide_up(tokens, grid.row_parts) * used) *
             (divide_up(units, grid.column_parts) * unit_ + fetching);
    });
  }

  void run(Share share) override {
    const Range mine = grid_.rows_of(share.index, tokens);
    const Range columns = grid_.columns_of(share.index, out_, unit_);
    if (columns.size() == 0) return;
    clear(mine, columns);
    sort_routes(mine, share);
    for (std::int64_t expert = 0; expert < experts; ++expert) {
      for (Routes routes = routes_to(expert, share); !routes.empty();)
        multiply_batch(expert, next_batch(routes, most_rows), columns, share);
    }
  }

 private:
  /// A batch of this many rows repays its decoding, and a pass over it stays in the cache.
  static constexpr std::int64_t most_rows = 288;
  /// Fetching a row costs as much as multiplying it with this many columns.
  static constexpr std::int64_t fetching = 16;
  /// Decoding an expert costs as much as multiplying this many rows with it.
  static constexpr std::int64_t decoding = 16;

  /// Zeros where the products are added up, or where there is none.
  void clear(Range some, Range columns) const {
    for (auto token = static_cast<std::int32_t>(some.begin); token < some.end; ++token) {
      for (std::int32_t place = 0; place < (sums_ ? 1 : used); ++place) {
        if (sums_ || !is_expert(indices.at(token, place)))
          std::memset(result_.from({token, place}, columns.begin).data, 0,
                      columns.size() * sizeof(float));
      }
    }
  }

  void multiply_batch(std::int64_t expert, Routes batch, Range columns, Share share) const {
    std::array<std::int64_t, most_rows> from, to;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      from[i] = x.offset_of(batch[i]);
      to[i] = result_.offset_of(batch[i]);
    }
    product_.run({.a = x.from({}, 0),
                  .b = weights_[expert].from(0, columns.begin),
                  .result = result_.from({}, columns.begin),
                  .rows = std::ssize(batch),
                  .columns = columns.size(),
                  .depth = in,
                  .picked = {from.data(), to.data()},
                  .accumulate = sums_},
                 scratch_at<float>(share, work_), nullptr);
  }

  RoutedRows result_;
  std::int64_t out_;
  bool sums_;
  EncodedStack weights_;
  BlockedProduct product_;
  std::int64_t unit_;
  std::size_t work_;
  Grid grid_;
};

class ExpertWeightGradient final : public ExpertKernel {
 public:
  ExpertWeightGradient(const plan::Call& call, const Environment& environment)
      : ExpertKernel(call, environment),
        y_(call.inputs[1], environment),
        result_(environment.address<float>(call.results[0])),
        out_(call.results[0].shape[1]),
        batch_(std::min(tokens * used, is_thin() ? thin_rows : most_rows)),
        tile_(is_thin() ? thin_columns : most_columns),
        x_rows_(reserve_panel(batch_, std::min(in, tile_))),
        y_rows_(reserve_panel(batch_, std::min(out_, tile_))) {
    const std::int64_t units = divide_up(in, widest_vector);
    divide(out_ * units,
           static_cast<double>(out_ * in) * static_cast<double>(tokens * used + experts) / 2,
           environment.threads);
    grid_ = Grid::cheapest(shares(), [&](Grid grid) {
      return (divide_up(out_, grid.row_parts) + widest_vector) *
             (divide_up(units, grid.column_parts) + 1);
    });
  }

  void run(Share share) override {
    const Range rows = grid_.rows_of(share.index, out_);
    const Range columns = grid_.columns_of(share.index, in, widest_vector);
    sort_routes({0, tokens}, share);
    for (std::int64_t expert = 0; expert < experts; ++expert) {
      Routes routes = routes_to(expert, share);
      bool accumulate = false;
      do {  // once even with no routes, whose product is zeros
        const Routes batch = routes.empty() ? routes : next_batch(routes, batch_);
        add_batch(batch, rows, columns, {result_ + expert * out_ * in, in},
                  std::exchange(accumulate, true), share);
      } while (!routes.empty());
    }
  }

 private:
  /// Both operands of a tile stay in the second-level cache.
  static constexpr std::int64_t most_rows = 192, most_columns = 384;
  /// An adapter's gradient waits for memory, which is fastest in long runs.
  static constexpr std::int64_t thin_rows = 48, thin_columns = 2048;

  bool is_thin() const { return std::min(in, out_) <= 2 * widest_vector; }

  void add_batch(Routes batch, Range rows, Range columns, Matrix result, bool accumulate,
                 Share share) const {
    for (std::int64_t top = rows.begin; top < rows.end; top += tile_) {
      const Range down{top, std::min(top + tile_, rows.end)};
      y_.gather(batch, down, y_rows_.in(share));
      for (std::int64_t left = columns.begin; left < columns.end; left += tile_) {
        const Range across{left, std::min(left + tile_, columns.end)};
        x.gather(batch, across, x_rows_.in(share));
        multiply(y_rows_.in(share).transposed(), x_rows_.in(share),
                 result.from_row(top).from_column(left),
                 {down.size(), across.size(), std::ssize(batch), accumulate});
      }
    }
  }

  RoutedRows y_;
  float* result_;
  std::int64_t out_, batch_, tile_;
  ScratchPanel x_rows_, y_rows_;
  Grid grid_;
};

}  // namespace

KernelPtr make_experts(const plan::Call& call, const Environment& environment) {
  if (call.op == ir::Op::expert_matmul) return std::make_unique<ExpertMatmul>(call, environment);
  return std::make_unique<ExpertWeightGradient>(call, environment);
}

}  // namespace einloom::cpu
