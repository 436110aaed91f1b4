#include "targets/cuda/nvidia/blas.h"

namespace einloom::cuda {
namespace {

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

// What NVIDIA recommends from Hopper on. A product takes only what its algorithm needs.
constexpr std::uint64_t largest_product_workspace = 32 << 20;
constexpr std::string_view describing = "describe a product to cuBLASLt";

// cuBLASLt checks the size of each attribute, so the callers spell out its type.
template <class T>
void set(const Layout& layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  check(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof(T)), describing);
}
template <class T>
void set(const Operation& operation, cublasLtMatmulDescAttributes_t name, T value) {
  check(cublasLtMatmulDescSetAttribute(operation.get(), name, static_cast<const void*>(&value),
                                       sizeof(T)),
        describing);
}
template <class T>
void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(T)),
        describing);
}

Layout layout_of(const Matrix& matrix, std::int64_t batch) {
  cublasLtMatrixLayout_t created = nullptr;
  check(cublasLtMatrixLayoutCreate(&created, matrix.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F,
                                   matrix.rows, matrix.columns, matrix.leading),
        describing);
  Layout layout(created);
  if (batch == 1) return layout;
  set<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  set<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

Operation operation_of(const Product& product) {
  cublasLtMatmulDesc_t created = nullptr;
  check(cublasLtMatmulDescCreate(
            &created, product.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
        describing);
  Operation operation(created);
  const auto form = [](const Matrix& m) { return m.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, form(product.a));
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, form(product.b));
  if (product.addend == Product::Addend::column) {
    set<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristic reads the bias's alignment off its address, and nothing else.
    set<std::uintptr_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.d.alignment);
  }
  return operation;
}

Preference preference_for(const Product& product) {
  cublasLtMatmulPreference_t created = nullptr;
  check(cublasLtMatmulPreferenceCreate(&created), describing);
  Preference preference(created);
  set<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                     largest_product_workspace);
  // The other schemes round the parts of a split sum to the result's type.
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                     CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product.a.alignment);
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product.b.alignment);
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, product.d.alignment);
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product.d.alignment);
  return preference;
}

class BlasRoutine final : public Routine {
 public:
  BlasRoutine(cublasLtHandle_t handle, cudaStream_t stream, const Product& product)
      : handle_(handle),
        stream_(stream),
        addend_(product.addend),
        operation_(operation_of(product)),
        a_(layout_of(product.a, product.batch)),
        b_(layout_of(product.b, product.batch)),
        d_(layout_of(product.d, product.batch)) {}

  bool choose_algorithm(const Preference& preference) {
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), a_.get(), b_.get(), d_.get(),
                                       d_.get(), preference.get(), 1, &choice_, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    check(status, "choose an algorithm for a product");
    return found > 0;
  }

  std::size_t workspace_bytes() const override { return choice_.workspaceSize; }

  void enqueue(std::span<void* const> operands) override {
    if (addend_ == Product::Addend::column)
      set<const void*>(operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[3]);
    const bool adds_matrix = addend_ == Product::Addend::matrix;
    const float alpha = 1;
    const float beta = adds_matrix ? 1 : 0;
    check(cublasLtMatmul(handle_, operation_.get(), &alpha, operands[0], a_.get(), operands[1],
                         b_.get(), &beta, operands[adds_matrix ? 3 : 2], d_.get(), operands[2],
                         d_.get(), &choice_.algo, workspace_bytes() > 0 ? operands.back() : nullptr,
                         workspace_bytes(), stream_),
          "record a product");
  }

 private:
  cublasLtHandle_t handle_;
  cudaStream_t stream_;
  Product::Addend addend_;
  Operation operation_;
  Layout a_, b_, d_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::unique_ptr<Routine> make_routine(cublasLtHandle_t handle, cudaStream_t stream,
                                      const Product& product) {
  auto routine = std::make_unique<BlasRoutine>(handle, stream, product);
  return routine->choose_algorithm(preference_for(product)) ? std::move(routine) : nullptr;
}

}  // namespace einloom::cuda
