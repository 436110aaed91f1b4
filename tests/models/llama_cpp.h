// Stock llama.cpp, as the judge.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace einloom::testing {

/// The logits after each token, on the CPU, with keys and values kept in f32.
std::vector<double> llama_cpp_logits(const std::string& model,
                                     const std::vector<std::int32_t>& tokens,
                                     const std::string& adapter = "");

/// Writes the model with its weights decoded to f32, and returns `path`.
std::string llama_cpp_decoded(const std::string& model, const std::string& path);

/// The path of a program such as "llama-server".
std::string llama_cpp_program(const std::string& name);

/// The root mean square of the differences, as a share of the standard deviation of a row of
/// `expected`.
double logit_error(const std::vector<double>& actual, const std::vector<double>& expected,
                   std::int64_t vocabulary);

}  // namespace einloom::testing
