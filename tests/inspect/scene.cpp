#include "scene.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "base/random.h"
#include "inspect/referee/precision.h"
#include "support/captures.h"

namespace einloom::testing {
namespace {

void store(std::byte* element, ggml_type type, double value) {
  store_element(element, 0, inspect::storable_type(type).value(), value);
}

}  // namespace

Scene::Scene()
    : context_(ggml_init({.mem_size = 64 << 20})), graph_(ggml_new_graph(context_.get())) {}

ggml_tensor* Scene::reals(Shape ne, ggml_type type, double low, double high) {
  std::vector<double> values(element_count(ne));
  for (double& value : values) value = low + (high - low) * random_uniform(1, drawn_++);
  return listed(std::move(ne), type, values);
}

ggml_tensor* Scene::listed(Shape ne, ggml_type type, const std::vector<double>& values) {
  ggml_tensor* tensor = ggml_new_tensor(*this, type, static_cast<int>(ne.size()), ne.data());
  if (ggml_is_quantized(type)) {
    std::vector<float> floats(ggml_nelements(tensor));
    for (std::size_t i = 0; i < floats.size(); ++i) floats[i] = values[i % values.size()];
    ggml_quantize_chunk(type, floats.data(), tensor->data, 0, ggml_nrows(tensor), ne[0], nullptr);
    return tensor;
  }
  for (std::int64_t i = 0; i < ggml_nelements(tensor); ++i) {
    store(static_cast<std::byte*>(tensor->data) + i * tensor->nb[0], type,
          values[i % values.size()]);
  }
  return tensor;
}

ggml_tensor* Scene::arbitrary_blocks(const Shape& ne, ggml_type type) {
  ggml_tensor* tensor = ggml_new_tensor(*this, type, static_cast<int>(ne.size()), ne.data());
  for (std::uint8_t& byte :
       std::span(static_cast<std::uint8_t*>(tensor->data), ggml_nbytes(tensor))) {
    byte = random_bits(1, drawn_++) & 0xbf;
  }
  return tensor;
}

ggml_tensor* Scene::add(ggml_tensor* result) {
  ggml_build_forward_expand(graph_, result);
  return result;
}

void Scene::add(std::initializer_list<ggml_tensor*> results) {
  for (ggml_tensor* result : results) add(result);
}

void Scene::reuse_memory() {
  for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) {
    ggml_tensor* node = ggml_graph_node(graph_, i);
    if (node->view_src == nullptr || node->view_src->op != GGML_OP_NONE) node->data = nullptr;
  }
  allocator_.reset(ggml_gallocr_new(ggml_backend_cpu_buffer_type()));
  ggml_gallocr_alloc_graph(allocator_.get(), graph_);
}

std::string Scene::capture(const std::string& path, int threads) const {
  capture_graph(path, graph_, threads);
  return path;
}

bool rms_norm_back_needs_own_memory() {
  Scene s;
  ggml_tensor* gradient = s.reals({16});
  ggml_tensor* input = s.reals({16});
  ggml_tensor* apart = s.add(ggml_rms_norm_back(s, gradient, input, 1e-5F));
  s.add(ggml_rms_norm_back(s, gradient, input, 1e-5F))->data = gradient->data;
  const ggml_backend_ptr backend(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  ggml_backend_graph_compute(backend.get(), s.graph());
  return std::memcmp(apart->data, gradient->data, ggml_nbytes(apart)) != 0;
}

Forgery::Forgery(const std::string& original, const std::string& path, std::int64_t number)
    : reader_(original), path_(path) {
  graph = reader_.graph(number);
  run = reader_.run();
}

void Forgery::change(capture::ValueId& id, const capture::TensorRecord& tensor,
                     const inspect::Index& place, const std::function<void(std::byte*)>& edit) {
  if (id > 0) {
    changed_.push_back(reader_.value(id, tensor));
    id = -std::ssize(changed_);
  }
  std::int64_t offset = place[0] / tensor.block_elements * tensor.nb[0];
  for (int i = 1; i < 4; ++i) offset += place[i] * tensor.nb[i];
  edit(changed_[-id - 1].data() + offset);
}

void Forgery::set_result(int node, const inspect::Index& place, double value) {
  const ggml_type type = *inspect::find_type(result(node).type);
  change(graph.nodes[node].output, result(node), place,
         [&](std::byte* element) { store(element, type, value); });
}

void Forgery::set_source(int node, int index, const inspect::Index& place, double value) {
  const ggml_type type = *inspect::find_type(source(node, index).type);
  change(graph.nodes[node].inputs[index], source(node, index), place,
         [&](std::byte* element) { store(element, type, value); });
}

inspect::Index Forgery::plant_error(int node, std::uint64_t seed) {
  const capture::TensorRecord& tensor = result(node);
  capture::ValueId& id = graph.nodes[node].output;
  const inspect::View view(tensor,
                           std::make_shared<const inspect::Bytes>(reader_.value(id, tensor)));
  const inspect::Values values = view.decode();
  double largest = 0;
  for (const double x : values) largest = std::max(largest, std::isfinite(x) ? std::abs(x) : 0);
  std::size_t position = random_bits(seed, node) % values.size();
  while (!std::isfinite(values[position])) position = (position + 1) % values.size();
  const inspect::Index place = view.place(static_cast<std::int64_t>(position));

  const bool moves =
      precision_of(inspect::load_operation(reader_, graph, graph.nodes[node]), "CPU").exact;
  if (ggml_is_quantized(view.type())) {
    change(id, tensor, place,
           [&](std::byte* block) { block[tensor.block_bytes / 2] ^= std::byte{0x88}; });
  } else if (moves || view.lifted_type().dtype == DType::i32) {
    change(id, tensor, place, [](std::byte* element) { *element ^= std::byte{1}; });
  } else {
    set_result(node, place, values[position] + (seed % 2 == 0 ? largest : -largest) / 5);
  }
  return place;
}

std::string Forgery::save() {
  capture::Writer writer(path_);
  const capture::GraphRecord original = reader_.graph(graph.number);
  capture::GraphRecord saved = graph;
  const auto carry = [&](capture::ValueId& id, int tensor) {
    if (id == capture::no_value) return;
    id = writer.add_value(id < 0 ? changed_[-id - 1] : reader_.value(id, original.tensors[tensor]));
  };
  for (capture::TensorRecord& tensor : saved.tensors) tensor.initial = capture::no_value;
  for (capture::NodeRecord& node : saved.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      carry(node.inputs[i], original.tensors[node.tensor].sources[i]);
    }
    carry(node.before, node.tensor);
    carry(node.output, node.tensor);
  }
  writer.save(saved);
  writer.save(run);
  writer.commit();
  return path_;
}

}  // namespace einloom::testing
