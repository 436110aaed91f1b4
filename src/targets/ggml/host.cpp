#include "targets/ggml/host.h"

#include <einloom/ggml.h>
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "ir/op.h"

namespace einloom::ggml_target {
namespace {

using ir::Combine;

/// One thread's share of a custom op. All its tensors are dense, and f32 or i32.
struct Work {
  ggml_tensor* result;
  int thread, threads;

  bool on_integers() const { return result->type == GGML_TYPE_I32; }
  const std::int64_t* extents(int operand) const { return result->src[operand]->ne; }
  double get(int operand, std::int64_t i) const { return load(result->src[operand], i); }

  static double load(const ggml_tensor* tensor, std::int64_t i) {
    if (tensor->type == GGML_TYPE_I32) return static_cast<const std::int32_t*>(tensor->data)[i];
    return static_cast<const float*>(tensor->data)[i];
  }
  void put(std::int64_t i, double value) const {
    if (on_integers()) {
      static_cast<std::int32_t*>(result->data)[i] = wrapped(static_cast<std::int64_t>(value));
    } else {
      static_cast<float*>(result->data)[i] = static_cast<float>(value);
    }
  }
  static std::int32_t wrapped(std::int64_t value) { return static_cast<std::int32_t>(value); }

  template <class Visit>
  void share(std::int64_t count, Visit visit) const {
    for (std::int64_t i = count * thread / threads; i < count * (thread + 1) / threads; ++i) {
      visit(i);
    }
  }
  template <class Function>
  void fill(Function element) const {
    share(ggml_nelements(result), [&](std::int64_t i) { put(i, element(i)); });
  }

  double combined(Combine combine, double a, double b) const {
    const auto whole = [](double x) { return static_cast<std::int64_t>(x); };
    switch (combine) {
      case Combine::sum: return on_integers() ? wrapped(whole(a + b)) : a + b;
      case Combine::product: return on_integers() ? wrapped(whole(a) * whole(b)) : a * b;
      case Combine::min: return std::isnan(a) || a < b ? a : b;
      case Combine::max: return std::isnan(a) || a > b ? a : b;
      case Combine::replace: break;
    }
    return b;
  }
};

void power(const Work& work) {
  work.fill([&](std::int64_t i) { return std::pow(work.get(0, i), work.get(1, i)); });
}

void multiply(const Work& work) {
  work.fill([&](std::int64_t i) {
    return work.combined(Combine::product, work.get(0, i), work.get(1, i));
  });
}

void floor_divide(const Work& work) {
  work.fill([&](std::int64_t i) {
    const double divisor = work.get(1, i);
    return work.on_integers() && divisor == 0 ? 0 : std::floor(work.get(0, i) / divisor);
  });
}

void floored_remainder(const Work& work) {
  work.fill([&](std::int64_t i) {
    const double divisor = work.get(1, i);
    const double rest = std::fmod(work.get(0, i), divisor);
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  });
}

void count(const Work& work) {
  work.fill([](std::int64_t i) { return static_cast<double>(i); });
}

/// The operands are the key and the number of the stream.
void random(const Work& work) {
  std::uint64_t key = 0;
  std::memcpy(&key, work.result->src[0]->data, sizeof key);
  key = random_bits(key, static_cast<std::uint64_t>(work.get(1, 0)));
  work.fill([&](std::int64_t i) { return random_uniform(key, i); });
}

template <Combine combine>
void reduce(const Work& work) {
  const std::int64_t length = work.extents(0)[0];
  work.fill([&](std::int64_t row) {
    double total = work.get(0, row * length);
    for (std::int64_t i = 1; i < length; ++i) {
      total = work.combined(combine, total, work.get(0, row * length + i));
    }
    return total;
  });
}

template <ir::SortOrder order>
void argsort(const Work& work) {
  const std::int64_t length = work.extents(0)[0];
  const auto less = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  work.share(ggml_nelements(work.result) / length, [&](std::int64_t row) {
    std::int32_t* places = static_cast<std::int32_t*>(work.result->data) + row * length;
    std::iota(places, places + length, 0);
    std::sort(places, places + length, [&](std::int32_t i, std::int32_t j) {
      double a = work.get(0, row * length + i);
      double b = work.get(0, row * length + j);
      if (order == ir::SortOrder::descending) std::swap(a, b);
      return less(a, b) || (!less(b, a) && i < j);
    });
  });
}

// These take a table [b n c] first.

void flip(const Work& work) {
  const std::int64_t width = work.extents(0)[0];
  const std::int64_t rows = work.extents(0)[1];
  work.fill(
      [&](std::int64_t i) { return work.get(0, i + (rows - 1 - 2 * (i / width % rows)) * width); });
}

void gather(const Work& work) {
  const std::int64_t width = work.extents(0)[0];
  const std::int64_t rows = work.extents(0)[1];
  const std::int64_t picks = work.extents(1)[0];
  work.fill([&](std::int64_t i) {
    const auto row = static_cast<std::int64_t>(work.get(1, i / width));
    if (row < 0 || row >= rows) return 0.0;
    return work.get(0, (i / width / picks * rows + row) * width + i % width);
  });
}

template <Combine combine>
void scatter(const Work& work) {
  const std::int64_t width = work.extents(0)[0];
  const std::int64_t rows = work.extents(0)[1];
  const std::int64_t picks = work.extents(1)[0];
  work.share(work.extents(0)[2], [&](std::int64_t batch) {
    const std::int64_t start = batch * rows * width;
    for (std::int64_t i = start; i < start + rows * width; ++i) work.put(i, work.get(0, i));
    for (std::int64_t pick = batch * picks; pick < (batch + 1) * picks; ++pick) {
      const auto row = static_cast<std::int64_t>(work.get(1, pick));
      for (std::int64_t i = 0; row >= 0 && row < rows && i < width; ++i) {
        const std::int64_t place = start + row * width + i;
        const double old = Work::load(work.result, place);
        work.put(place, work.combined(combine, old, work.get(2, pick * width + i)));
      }
    }
  });
}

struct Kernel {
  const char* name;
  void (*run)(const Work&);
};

constexpr Kernel kernels[] = {
    {"power", power},
    {"multiply", multiply},
    {"floor_divide", floor_divide},
    {"remainder", floored_remainder},
    {"count", count},
    {"random", random},
    {"reduce sum", reduce<Combine::sum>},
    {"reduce product", reduce<Combine::product>},
    {"reduce min", reduce<Combine::min>},
    {"reduce max", reduce<Combine::max>},
    {"argsort ascending", argsort<ir::SortOrder::ascending>},
    {"argsort descending", argsort<ir::SortOrder::descending>},
    {"flip", flip},
    {"gather", gather},
    {"scatter replace", scatter<Combine::replace>},
    {"scatter sum", scatter<Combine::sum>},
    {"scatter product", scatter<Combine::product>},
    {"scatter min", scatter<Combine::min>},
    {"scatter max", scatter<Combine::max>},
};

const Kernel& find_kernel(std::string_view name) {
  const auto* found = std::ranges::find(kernels, name, &Kernel::name);
  ensure(found != std::end(kernels), "there is no host kernel of this name");
  return *found;
}

}  // namespace

Value on_host(std::string_view kernel, std::string_view reason, const std::vector<Value>& operands,
              const Shape& shape, std::optional<ggml_type> type) {
  Emitter& emitter = *operands[0].emitter;
  std::vector<ggml_tensor*> tensors;
  for (const Value& operand : operands) {
    const Extents extents = extents_of(operand.shape);
    tensors.push_back(tensor_of(operand.storage() == GGML_TYPE_I32 ? operand : as_f32(operand),
                                {extents.rbegin(), extents.rend()}, Need::dense));
  }
  const Extents extents = extents_of(shape);
  ggml_tensor* result =
      emitter.call(ggml_custom_4d, type.value_or(tensors[0]->type), extents[0], extents[1],
                   extents[2], extents[3], tensors.data(), static_cast<int>(tensors.size()),
                   einloom_host_op, GGML_N_TASKS_MAX, const_cast<char*>(find_kernel(kernel).name));
  emitter.explain_fallback(result, std::string(reason));
  return value_of(emitter, result, shape, result->type == GGML_TYPE_I32 ? any_i32 : Bounds());
}

std::string_view kernel_of(const ggml_tensor* tensor) {
  // ggml keeps the layout of a custom op's parameters private, so look for the name among them.
  std::array<const char*, GGML_MAX_OP_PARAMS / sizeof(const char*)> words{};
  std::memcpy(static_cast<void*>(words.data()), tensor->op_params, GGML_MAX_OP_PARAMS);
  for (const Kernel& kernel : kernels) {
    if (std::ranges::count(words, kernel.name) > 0) return kernel.name;
  }
  fail_internally("the tensor is not a host op");
}

}  // namespace einloom::ggml_target

void einloom_host_op(ggml_tensor* result, int thread, int threads, void* kernel) {
  einloom::ggml_target::find_kernel(static_cast<const char*>(kernel))
      .run({result, thread, threads});
}
