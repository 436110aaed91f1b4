// The functions that a reproducer calls, as text.
#pragma once

#include <string_view>

namespace einloom::inspect::program_parts {

inline constexpr std::string_view headers = R"(#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>
)";

inline constexpr std::string_view basics = R"(
using Bytes = std::vector<unsigned char>;

void require(bool holds, const char* problem) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", problem);
  std::exit(2);
}

void* procedure(ggml_backend_t backend, const char* name) {
  ggml_backend_dev_t device = ggml_backend_get_device(backend);
  return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name);
}

ggml_backend_t open_backend(const char* name, int threads) {
  ggml_backend_load_all();
  ggml_backend_t backend = ggml_backend_init_by_name(name, nullptr);
  require(backend != nullptr, "ggml has no such device; name another as the argument");
  void* set_threads = procedure(backend, "ggml_backend_set_n_threads");
  if (set_threads != nullptr) ((ggml_backend_set_n_threads_t)set_threads)(backend, threads);
  return backend;
}

template <class Number>
Bytes numbers(const std::vector<Number>& values) {
  const auto* first = (const unsigned char*)values.data();
  return Bytes(first, first + values.size() * sizeof(Number));
}

Bytes hex(const char* digits) {
  const auto value = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
  Bytes bytes;
  for (; *digits != 0; digits += 2) bytes.push_back(16 * value(digits[0]) + value(digits[1]));
  return bytes;
}

void fill(ggml_tensor* tensor, const Bytes& bytes) {
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

// Makes each float a NaN, so that an element which is never written shows.
void poison(ggml_tensor* tensor) { fill(tensor, Bytes(ggml_nbytes(tensor), 0xff)); }

void compute(ggml_backend_t backend, ggml_cgraph* graph) {
  require(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS, "ggml gave an error");
}

template <class Number>
double load(const unsigned char* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return (double)number;
}

std::vector<double> elements_of(ggml_tensor* t) {
  Bytes bytes(ggml_nbytes(t));
  ggml_backend_tensor_get(t, bytes.data(), 0, bytes.size());
  const ggml_type_traits* traits = ggml_get_type_traits(t->type);
  std::vector<float> block(traits->blck_size);
  std::vector<double> elements;
  for (int64_t row = 0; row < ggml_nrows(t); ++row) {
    const unsigned char* at = bytes.data() + row % t->ne[1] * t->nb[1] +
                              row / t->ne[1] % t->ne[2] * t->nb[2] +
                              row / t->ne[1] / t->ne[2] * t->nb[3];
    for (int64_t i = 0; i < t->ne[0]; i += traits->blck_size, at += t->nb[0]) {
      switch (t->type) {
        case GGML_TYPE_F32: elements.push_back(load<float>(at)); break;
        case GGML_TYPE_F64: elements.push_back(load<double>(at)); break;
        case GGML_TYPE_I8: elements.push_back(load<int8_t>(at)); break;
        case GGML_TYPE_I16: elements.push_back(load<int16_t>(at)); break;
        case GGML_TYPE_I32: elements.push_back(load<int32_t>(at)); break;
        case GGML_TYPE_I64: elements.push_back(load<int64_t>(at)); break;
        default:
          traits->to_float(at, block.data(), traits->blck_size);
          elements.insert(elements.end(), block.begin(), block.end());
      }
    }
  }
  return elements;
}

// Returns the exit status. An allowance of NaN lets any value pass.
int judge(ggml_tensor* result, const Bytes& expected, const Bytes& allowed) {
  const std::vector<double> actual = elements_of(result);
  size_t wrong = 0;
  for (size_t i = 0; i < expected.size() / sizeof(double); ++i) {
    const double due = load<double>(&expected[i * sizeof(double)]);
    const double slack = load<double>(&allowed[i * sizeof(double)]);
    const bool is_same = actual[i] == due || (std::isnan(actual[i]) && std::isnan(due));
    if (is_same || std::isnan(slack) || std::fabs(actual[i] - due) <= slack) continue;
    if (++wrong > 10) continue;
    std::printf("row %zu, element %zu is %.7g, not %.7g\n", i / (size_t)result->ne[0],
                i % (size_t)result->ne[0], actual[i], due);
  }
  std::printf("%s: %zu of %zu elements are wrong\n", ggml_op_desc(result), wrong, actual.size());
  return wrong == 0 ? 0 : 1;
}
)";

inline constexpr std::string_view places = R"(
void place(ggml_tensor* tensor, ggml_backend_buffer_t block, size_t offset) {
  ggml_backend_tensor_alloc(block, tensor, (char*)ggml_backend_buffer_get_base(block) + offset);
}
)";

inline constexpr std::string_view repacking = R"(
// Puts weights in the back end's special buffer of that name, if it has kernels for them there.
void repack(ggml_backend_t backend, ggml_tensor* tensor, const char* name) {
  void* list = procedure(backend, "ggml_backend_dev_get_extra_bufts");
  if (list == nullptr) return;
  ggml_backend_dev_t device = ggml_backend_get_device(backend);
  for (auto* type = ((ggml_backend_dev_get_extra_bufts_t)list)(device); type && *type; ++type) {
    if (std::strcmp(ggml_backend_buft_name(*type), name) != 0) continue;
    ggml_backend_buffer_t buffer =
        ggml_backend_buft_alloc_buffer(*type, ggml_backend_buft_get_alloc_size(*type, tensor));
    ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
    if (tensor->extra != nullptr) return;
    tensor->buffer = nullptr;
    tensor->data = nullptr;
  }
}
)";

inline constexpr std::string_view stepping = R"(
// Without fusion.
void compute_one_by_one(ggml_backend_t backend, ggml_cgraph* graph, ggml_cgraph* step) {
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    ggml_graph_clear(step);
    ggml_graph_add_node(step, ggml_graph_node(graph, i));
    compute(backend, step);
  }
}
)";

}  // namespace einloom::inspect::program_parts
