// Gathers, scatters and sorts.
#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

// Up to this many picks, making them in turn is faster than sorting them first.
constexpr std::int64_t few_picks = 32;
// Counting is quadratic, so longer rows are merged from runs of this length.
constexpr std::int64_t first_run = 256;

std::string picks(const plan::View& table, const plan::View& indices) {
  return fmt::format("{{{}, {}, {}, {}}}", table.shape[0], indices.shape[1], table.shape[1],
                     table.shape[2]);
}

}  // namespace

void add_sort(Launches& launches, const plan::View& values, ir::SortOrder order,
              const plan::View& result) {
  const std::int64_t length = values.shape[1];
  const auto runs_of = [&](std::int64_t run) {
    return fmt::format("{{{}, {}, {}}}", values.shape[0], length, run);
  };
  const auto place_for = [&](std::int64_t run) {
    return run >= length ? result : launches.temporary(DType::i64, values.shape);
  };
  plan::View runs = place_for(first_run);
  KernelWriter sort(launches, "indexing.cuh");
  const std::string from = sort.read_rows(values);
  sort.line("sort_runs<{}>({}, {}, {});", order == ir::SortOrder::descending, runs_of(first_run),
            from, sort.write(runs));
  sort.launch("sort_runs", element_count(values.shape));
  for (std::int64_t run = first_run; run < length; run *= 2) {
    KernelWriter merge(launches, "indexing.cuh");
    const std::string shorter = merge.read(runs);
    runs = place_for(2 * run);
    merge.line("merge_runs({}, {}, {});", runs_of(run), shorter, merge.write(runs));
    merge.launch("merge_runs", element_count(values.shape));
  }
}

void add_gather(Launches& launches, const plan::Call& call) {
  KernelWriter out(launches, "indexing.cuh");
  const std::string table = out.read_rows(call.inputs[0]);
  const std::string indices = out.read_rows(call.inputs[1]);
  out.line("gather({}, {}, {}, {});", picks(call.inputs[0], call.inputs[1]), table, indices,
           out.write(call.results[0]));
  out.launch("gather", element_count(call.results[0].shape));
}

void add_scatter(Launches& launches, const plan::Call& call) {
  const plan::View& indices = call.inputs[0];
  const plan::View& updates = call.inputs[1];
  const plan::View& table = call.results[0];
  const bool sorts = indices.shape[1] > few_picks;
  KernelWriter out(launches, "indexing.cuh");
  std::string order;
  if (sorts) {
    const plan::View keys = launches.temporary(DType::i64, indices.shape);
    add_sort(launches, indices, ir::SortOrder::ascending, keys);
    order = out.read(keys);
  } else {
    order = out.read_rows(indices);
  }
  const std::string from = out.read_rows(updates);
  const std::string_view function = sorts ? "scatter_sorted" : "scatter_in_turn";
  out.line("{}<Combine::{}>({}, {}, {}, {});", function,
           name_of(std::get<ir::Combine>(call.attributes)), picks(table, indices), order, from,
           out.write_rows(table));
  out.launch(function, element_count(updates.shape) / (sorts ? 1 : indices.shape[1]));
}

void add_argsort(Launches& launches, const plan::Call& call) {
  const plan::View& input = call.inputs[0];
  const std::int64_t length = input.shape.back();
  const plan::View values = {{input.buffer, input.offset, {length, 1}},
                             {element_count(input.shape) / length, length}};
  add_sort(launches, values, std::get<ir::SortOrder>(call.attributes), call.results[0]);
}

}  // namespace einloom::cuda
