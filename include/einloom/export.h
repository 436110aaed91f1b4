// Shipping a model on plain ggml: a GGUF file and C that needs no einloom. See docs/export.md.
#pragma once

#include <einloom/program.h>

#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace einloom {

/// A size that the exported code takes at run time, such as the batch or the sequence length.
struct ExportAxis {
  /// As the inputs name it.
  std::string name;
  /// The largest size that the code accepts.
  std::int64_t max = 0;
  /// The smallest.
  std::int64_t min = 1;
  /// Every size is a multiple of this. Under strided layers, give the product of their strides.
  std::int64_t multiple = 1;
};

/// An argument of an exported function.
struct ExportInput {
  /// Its name in C.
  std::string name;
  /// Gives the type and the fixed sizes. The error is measured on it, so use real data.
  Array example;
  /// A word for each leading axis: the name of an `ExportAxis`, or `_` for a fixed size, as in
  /// "batch _ length". The other axes are fixed.
  std::string axes = {};
};

/// A traced function that becomes a function in C.
struct ExportFunction {
  /// "encode" of the model "whisper" becomes `whisper_encode`.
  std::string name;
  /// As for a `Program`. It may return no tensor, and only update state.
  Traced<Outputs> function;
  /// One for each tensor that it takes.
  std::vector<ExportInput> inputs;
  /// The names of its results in C. By default they are numbered.
  std::vector<std::string> outputs = {};
};

/// Options of `export_model`.
struct ExportOptions {
  /// Starts the names of the files and of the C functions. By default, the folder's name in
  /// lower case.
  std::string name = {};
  /// How matrices are stored: "f32", "f16", "q8_0", "q5_0", "q4_0", "q6_K", "q5_K" or "q4_K".
  std::string type = "f16";
  /// The sizes that are chosen at run time.
  std::vector<ExportAxis> axes = {};
  /// The adapters that the weights have, as in training. They are merged.
  std::optional<LoraOptions> lora = {};
  /// Patterns for the names of weights that stay f32, as in `ParameterGroup`.
  std::vector<std::string> keep_f32 = {};
  /// The largest relative error that is accepted with f32 weights.
  double tolerance = 5e-3;
  /// The same with the weights as stored. By default 0.02 for f16, 0.1 for q8_0, and else 0.5.
  std::optional<double> quantized_tolerance = {};
  /// The installed ggml to check on: the folder with its include/ and lib/. By default, einloom's.
  std::string ggml = {};
  /// The ggml device to check on.
  std::string device = "CPU";
};

/// How far the compiled C is from the source program, on the examples.
struct ExportReport {
  /// The norm of the difference over that of the source's values. For integers and bools, the share
  /// of the elements that differ.
  struct Difference {
    /// As "decode: logits", or "state" for the worst of the states.
    std::string name;
    /// With f32 weights.
    double unquantized = 0;
    /// With the GGUF file that was written.
    double quantized = 0;
  };

  /// One for each result of each function, and one for the state, if there is any.
  std::vector<Difference> differences;
  /// The size of the GGUF file.
  std::size_t bytes = 0;
  /// All of this as a table, with the tensors' types and the sizes that were run.
  std::string text;
};

/// Writes `folder`: NAME.gguf, NAME.h, NAME.c, a command and a CMake project. The functions share
/// the weights and the state. First it compiles the C with `$CC` or `cc`, runs the functions in
/// order on their examples and then at other sizes, and compares them with the source. If it
/// throws, no file has changed. It replaces only files of an earlier export that nobody has edited.
ExportReport export_model(const std::string& folder, const std::vector<ExportFunction>& functions,
                          const Weights& weights, const ExportOptions& options = {});

}  // namespace einloom
#pragma GCC visibility pop
