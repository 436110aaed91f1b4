#include "inspect/referee/parts.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

namespace einloom::inspect {
namespace {

using Parts = std::vector<Operation>;

/// About how many elements the largest tensor of a part has.
constexpr std::int64_t part_elements = 1 << 16;
/// Of each factor in a part of a product, unless 64 rows have more.
constexpr std::int64_t most_tile_elements = 1 << 20;
/// Of the state, and of all tokens' keys, in a part of a recurrence, unless one head has more.
constexpr std::int64_t part_state_elements = 1 << 14, part_key_elements = 1 << 19;

/// How many places of `dimension` keep `view` near the size of a part.
std::int64_t places_per_part(const View& view, int dimension, std::int64_t at_least = 1) {
  const std::int64_t each = std::max<std::int64_t>(view.elements() / view.size(dimension), 1);
  return std::max(part_elements / each, at_least);
}

View matrix(const View& view, std::int64_t inner, std::int64_t outer) {
  return view.slice(2, inner).slice(3, outer);
}

std::vector<std::int64_t> integers(const View& view) {
  const Values values = view.decode();
  return {values.begin(), values.end()};
}

void add_rows(const Operation& whole, Parts& parts) {
  const std::int64_t rows = whole.result.size(1);
  const auto follows_rows = [&](const View& source) {
    const bool is_copy = whole.facts().cut == ggml_ops::Cut::copied_rows;
    if (is_copy) return !source.defined() || source.sizes() == whole.result.sizes();
    return source.size(1) <= 1 || source.size(1) >= rows;
  };
  if (!std::ranges::all_of(whole.sources, follows_rows)) return parts.push_back(whole);
  const std::int64_t step = places_per_part(whole.result, 1);
  for (std::int64_t row = 0; row < rows; row += step) {
    Operation& part = parts.emplace_back(whole);
    part.result = whole.result.slice(1, row, step);
    for (View& source : part.sources) {
      if (source.size(1) > 1) source = source.slice(1, row, part.result.size(1));
    }
  }
}

void add_copy(const Operation& whole, const View& from, const View& to, Parts& parts) {
  if (to.elements() > 0) add_rows({whole.graph, bare_record("CONT"), {from}, to}, parts);
}

/// A product with one matrix of weights. A part has enough of both sides to repay decoding them.
void add_tiles(const Operation& whole, const View& weights, const View& columns, const View& result,
               Parts& parts) {
  const std::int64_t side = std::clamp<std::int64_t>(
      most_tile_elements / std::max<std::int64_t>(weights.size(0), 1), 64, 256);
  const std::int64_t width = places_per_part(columns, 1, side);
  const std::int64_t height =
      places_per_part(weights, 1, std::clamp<std::int64_t>(2 * columns.size(1), 64, side));
  for (std::int64_t row = 0; row < weights.size(1); row += height) {
    for (std::int64_t column = 0; column < columns.size(1); column += width) {
      parts.push_back({whole.graph,
                       bare_record("MUL_MAT"),
                       {weights.slice(1, row, height), columns.slice(1, column, width)},
                       result.slice(0, row, height).slice(1, column, width)});
    }
  }
}

void add_product(const Operation& whole, Parts& parts) {
  const View& weights = whole.sources[0];
  const View& columns = whole.sources[1];
  if (weights.elements() + columns.elements() + whole.result.elements() <= part_elements) {
    return parts.push_back(whole);
  }
  for (std::int64_t outer = 0; outer < columns.size(3); ++outer) {
    for (std::int64_t inner = 0; inner < columns.size(2); ++inner) {
      const View shared = matrix(weights, inner / (columns.size(2) / weights.size(2)),
                                 outer / (columns.size(3) / weights.size(3)));
      add_tiles(whole, shared, matrix(columns, inner, outer), matrix(whole.result, inner, outer),
                parts);
    }
  }
}

void add_experts(const Operation& whole, Parts& parts) {
  const View& columns = whole.sources[1];
  for (std::int64_t slot = 0; slot < whole.result.size(1); ++slot) {
    std::map<std::int64_t, std::vector<std::int64_t>> tokens_by_expert;
    std::int64_t token = 0;
    for (const std::int64_t expert : integers(whole.sources[2].slice(0, slot))) {
      tokens_by_expert[expert].push_back(token++);
    }
    for (const auto& [expert, tokens] : tokens_by_expert) {
      const View result = whole.result.slice(1, slot).pick(2, tokens);
      if (expert < 0) {  // which is skipped, and gives zeros
        parts.push_back({whole.graph, bare_record("FILL"), {result}, result});
        continue;
      }
      add_tiles(whole, whole.sources[0].slice(2, expert),
                columns.slice(1, slot % columns.size(1)).pick(2, tokens), result, parts);
    }
  }
}

void add_queries(const Operation& whole, Parts& parts) {
  const std::int64_t scores_per_query =
      std::max<std::int64_t>(whole.sources[1].size(1) * whole.sources[0].size(2), 1);
  const std::int64_t step = std::max<std::int64_t>(part_elements / scores_per_query, 32);
  for (std::int64_t query = 0; query < whole.sources[0].size(1); query += step) {
    Operation& part = parts.emplace_back(whole);
    part.sources[0] = whole.sources[0].slice(1, query, step);
    if (whole.has(3)) part.sources[3] = whole.sources[3].slice(1, query, part.sources[0].size(1));
    part.result = whole.result.slice(2, query, step);
  }
}

void add_attention(const Operation& whole, Parts& parts) {
  const std::int64_t groups = whole.sources[1].size(2);
  const bool heads_alike = std::bit_cast<float>(whole.parameter("max_bias")) == 0 &&
                           !whole.has(4) && (!whole.has(3) || whole.sources[3].size(2) == 1);
  if (!heads_alike || whole.sources[2].size(2) != groups) return add_queries(whole, parts);
  const std::int64_t heads = whole.sources[0].size(2) / groups;
  for (std::int64_t group = 0; group < groups; ++group) {
    Operation shared = whole;
    shared.sources[0] = whole.sources[0].slice(2, group * heads, heads);
    shared.sources[1] = whole.sources[1].slice(2, group);
    shared.sources[2] = whole.sources[2].slice(2, group);
    shared.result = whole.result.slice(1, group * heads, heads);
    add_queries(shared, parts);
  }
}

/// Some neighbouring heads of a recurrence.
struct Heads {
  std::int64_t first, count, all;

  /// Adds where their runs of `length` start, in the elements from `start` to `end`. Those are rows
  /// with `width` elements for each head.
  void add_starts(std::int64_t start, std::int64_t end, std::int64_t width, std::int64_t length,
                  std::vector<std::int64_t>& starts) const {
    for (std::int64_t row = start; row < end; row += all * width) {
      for (std::int64_t at = 0; at < count * width; at += length)
        starts.push_back(row + first * width + at);
    }
  }

  /// Of a tensor whose shape need not show its heads.
  View of_dense(const View& view, std::int64_t width) const {
    std::vector<std::int64_t> starts;
    add_starts(0, view.elements(), width, count * width, starts);
    return view.runs(count * width, std::move(starts));
  }
};

/// The heads of a recurrence are independent, and the state of a few stays in the cache through all
/// tokens. The result has every token's outputs, and then states.
void add_recurrence(const Operation& whole, Parts& parts) {
  const std::vector<View>& sources = whole.sources;
  const std::size_t used = whole.facts().sources.size();
  const bool is_scan = whole.op() == "SSM_SCAN";
  const bool is_delta = whole.op() == "GATED_DELTA_NET";
  const View& values = sources[is_scan ? 1 : is_delta ? 2 : 0];
  const std::int64_t width = values.size(0);
  const std::int64_t all = values.size(1);
  const std::int64_t state = width * (is_scan ? sources[0].size(0) : width);
  // How many elements each head has in a source that `of_dense` must cut, or 0.
  const auto hidden_width = [&](std::size_t source) -> std::int64_t {
    if (!is_scan && source + 1 == used) return state;
    return whole.op() == "RWKV_WKV6" && source == 3 ? width : 0;
  };
  bool can_cut = all * state > part_state_elements && whole.result.is_dense();
  for (std::size_t i = 0; can_cut && i < used; ++i) {
    can_cut = hidden_width(i) > 0 ? sources[i].is_dense()
                                  : is_scan || is_delta || sources[i].sizes() == values.sizes();
  }
  if (!can_cut) return parts.push_back(whole);

  // No part crosses the end of the heads that share keys in a scan, or of the keys in a delta net.
  const std::int64_t period = is_scan    ? all / std::lcm(sources[4].size(1), sources[5].size(1))
                              : is_delta ? std::gcd(sources[0].size(1), sources[1].size(1))
                                         : all;
  const std::int64_t keys = values.elements() / all / width * (state / width);
  const std::int64_t most = std::max<std::int64_t>(
      std::min(part_state_elements / state, part_key_elements / std::max<std::int64_t>(keys, 1)),
      1);
  for (Heads heads{0, 0, all}; heads.first < all; heads.first += heads.count) {
    heads.count = std::min(most, period - heads.first % period);
    Operation& part = parts.emplace_back(whole);
    for (std::size_t i = 0; i < used; ++i) {
      View& source = part.sources[i];
      const int dimension = is_scan && i == 0 ? 2 : is_scan && i == 2 ? 0 : 1;
      if (hidden_width(i) > 0) {
        source = heads.of_dense(source, hidden_width(i));
      } else if (is_scan && (i == 4 || i == 5)) {
        source = source.slice(1, heads.first / (all / source.size(1)));
      } else if (!is_scan || i != 6) {
        source = source.slice(dimension, heads.first % source.size(dimension), heads.count);
      }
    }
    std::vector<std::int64_t> starts;
    const std::int64_t length = heads.count * width;
    heads.add_starts(0, values.elements(), width, length, starts);
    heads.add_starts(values.elements(), whole.result.elements(), state, length, starts);
    part.result = whole.result.runs(length, std::move(starts));
  }
}

void add_tokens(const Operation& whole, Parts& parts) {
  const std::int64_t step = places_per_part(whole.result, 1);
  for (std::int64_t token = 0; token < whole.result.size(1); token += step) {
    Operation& part = parts.emplace_back(whole);
    part.sources[0] = whole.sources[0].slice(2, token, step);
    for (const int source : {2, 3})
      part.sources[source] = whole.sources[source].slice(1, token, step);
    part.result = whole.result.slice(1, token, step);
  }
}

void add_channels(const Operation& whole, Parts& parts) {
  const int dimension = whole.parameter("is_2D") == 1 ? 2 : 1;
  const std::int64_t channels = whole.sources[1].size(dimension);
  const std::int64_t taps = whole.result.size(0) / channels;
  const std::int64_t step = std::max<std::int64_t>(places_per_part(whole.result, 0) / taps, 8);
  for (std::int64_t channel = 0; channel < channels; channel += step) {
    Operation& part = parts.emplace_back(whole);
    part.sources[1] = whole.sources[1].slice(dimension, channel, step);
    part.result = whole.result.slice(0, channel * taps, step * taps);
  }
}

void add_read_rows(const Operation& whole, Parts& parts) {
  for (std::int64_t outer = 0; outer < whole.result.size(3); ++outer) {
    for (std::int64_t inner = 0; inner < whole.result.size(2); ++inner) {
      const View indices = whole.sources[1].slice(1, inner).slice(2, outer);
      add_copy(whole, matrix(whole.sources[0], inner, outer).pick(1, integers(indices)),
               matrix(whole.result, inner, outer), parts);
    }
  }
}

/// One matrix of SET_ROWS. Of the rows that must stay, only those whose bytes changed are decoded.
void add_written_matrix(const Operation& whole, const View& rows, const View& indices,
                        const View& before, const View& after, Parts& parts) {
  std::vector<std::int64_t> writers(after.size(1), -1);
  std::int64_t writer = 0;
  for (const std::int64_t row : integers(indices)) writers[row] = writer++;
  std::vector<std::int64_t> from;
  std::vector<std::int64_t> to;
  std::vector<std::int64_t> disturbed;
  for (std::int64_t row = 0; row < after.size(1); ++row) {
    if (writers[row] >= 0) {
      from.push_back(writers[row]);
      to.push_back(row);
    } else if (!after.has_same_row(before, row)) {
      disturbed.push_back(row);
    }
  }
  add_copy(whole, rows.pick(1, from), after.pick(1, to), parts);
  add_copy(whole, before.pick(1, disturbed), after.pick(1, disturbed), parts);
}

void add_written_rows(const Operation& whole, Parts& parts) {
  const View& indices = whole.sources[1];
  for (std::int64_t outer = 0; outer < whole.result.size(3); ++outer) {
    for (std::int64_t inner = 0; inner < whole.result.size(2); ++inner) {
      add_written_matrix(
          whole, matrix(whole.sources[0], inner, outer),
          indices.slice(1, inner % indices.size(1)).slice(2, outer % indices.size(2)),
          matrix(whole.sources[2], inner, outer), matrix(whole.result, inner, outer), parts);
    }
  }
}

}  // namespace

std::vector<Operation> split_into_parts(const Operation& whole) {
  Parts parts;
  using ggml_ops::Cut;
  switch (whole.facts().cut) {
    case Cut::whole: parts.push_back(whole); break;
    case Cut::elementwise:
    case Cut::rows:
    case Cut::copied_rows: add_rows(whole, parts); break;
    case Cut::read_rows: add_read_rows(whole, parts); break;
    case Cut::written_rows: add_written_rows(whole, parts); break;
    case Cut::channels: add_channels(whole, parts); break;
    case Cut::tiles: add_product(whole, parts); break;
    case Cut::experts: add_experts(whole, parts); break;
    case Cut::heads: add_attention(whole, parts); break;
    case Cut::tokens: add_tokens(whole, parts); break;
    case Cut::states: add_recurrence(whole, parts); break;
  }
  return parts;
}

}  // namespace einloom::inspect
