// Products with the matrices that indices pick. The routes are sorted by expert, and no row or
// matrix is copied.
#include "targets/cuda/kernel_writer.h"

namespace einloom::cuda {
namespace {

// As in kernels/experts.cuh.
constexpr std::int64_t expert_tile = 64, expert_depth = 32;

/// One of the kernels of `Routes`, after those that sort them.
class ExpertWriter {
 public:
  ExpertWriter(Launches& launches, const plan::Call& call)
      : experts(std::get<ir::Experts>(call.attributes).count),
        routes(element_count(call.inputs[2].shape)),
        out(launches, "experts.cuh"),
        name_(name_of(call.op)) {
    plan::View indices = call.inputs[2];
    if (!plan::is_dense(indices, {0, 1})) indices = launches.copy_of(indices, {0, 1});
    const plan::View sorted = launches.temporary(DType::i64, {1, routes});
    add_sort(launches, {{indices.buffer, indices.offset, {0, 1}}, {1, routes}},
             ir::SortOrder::ascending, sorted);

    const plan::View starts = launches.temporary(DType::i32, {experts + 3});
    KernelWriter find(launches, "experts.cuh");
    const std::string keys = find.read(sorted);
    find.line("find_groups({}, {}, {}, {});", experts, routes, keys, find.write(starts));
    find.launch("find_groups", experts + 3);

    const std::string order = out.read(sorted);
    out.line("const Routes<{}> routes = {{{}, {}, {}, {}}};",
             launches.precision() != ComputePrecision::f32, experts, indices.shape[1], order,
             out.read(starts));
  }

  void launch(std::int64_t tiles) {
    out.launch({.name = name_,
                .blocks = tiles,
                .threads = 2 * expert_tile,
                .shared_bytes = 2 * expert_tile * (expert_depth + 4) * sizeof(float)},
               name_);
  }

  std::int64_t experts, routes;
  KernelWriter out;

 private:
  std::string name_;
};

}  // namespace

void add_expert_product(Launches& launches, const plan::Call& call) {
  const plan::View& weight = call.inputs[1];
  const plan::View& result = call.results[0];
  const Shape shape = {result.shape[0], call.inputs[2].shape[1], result.shape[2]};
  const plan::View products =
      shape == result.shape ? result : launches.temporary(DType::f32, shape);

  ExpertWriter writer(launches, call);
  const std::string x = writer.out.read_rows(call.inputs[0]);
  const std::string matrices = writer.out.read_rows(weight);
  writer.out.line("routes.multiply<{}, {}, {}>({}, {}, {});", weight.shape[1], weight.shape[2],
                  weight.strides[2], x, matrices, writer.out.write_rows(products));
  const std::int64_t bands = writer.routes / expert_tile + writer.experts + 2;
  writer.launch(bands * divide_up(weight.shape[1], expert_tile));
  if (shape != result.shape) launches.sum(products, result);
}

void add_expert_weight_gradient(Launches& launches, const plan::Call& call) {
  const Shape& shape = call.results[0].shape;
  ExpertWriter writer(launches, call);
  const std::string x = writer.out.read_rows(call.inputs[0]);
  const std::string y = writer.out.read_rows(call.inputs[1]);
  writer.out.line("routes.sum_outer_products<{}, {}>({}, {}, {});", shape[1], shape[2], x, y,
                  writer.out.write_rows(call.results[0]));
  writer.launch(shape[0] * divide_up(shape[1], expert_tile) * divide_up(shape[2], expert_tile));
}

}  // namespace einloom::cuda
