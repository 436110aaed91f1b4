// Reading what a test has recorded.
#pragma once

#include <algorithm>

#include "capture/reader.h"

namespace einloom::testing {

template <class Element = float>
std::vector<Element> elements(const capture::Reader& reader, capture::ValueId id,
                              const capture::TensorRecord& tensor) {
  const std::vector<std::byte> dense = gather(tensor, reader.value(id, tensor));
  std::vector<Element> result(dense.size() / sizeof(Element));
  std::ranges::copy(dense, reinterpret_cast<std::byte*>(result.data()));
  return result;
}

inline const capture::TensorRecord& tensor_of(const capture::GraphRecord& graph, int node) {
  return graph.tensors.at(graph.nodes.at(node).tensor);
}

inline std::vector<float> output_of(const capture::Reader& reader,
                                    const capture::GraphRecord& graph, int node) {
  return elements(reader, graph.nodes.at(node).output, tensor_of(graph, node));
}

inline std::vector<float> input_of(const capture::Reader& reader, const capture::GraphRecord& graph,
                                   int node, int source) {
  return elements(reader, graph.nodes.at(node).inputs.at(source),
                  graph.tensors.at(tensor_of(graph, node).sources.at(source)));
}

inline bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

inline std::string capture_data(const std::string& name) {
  return EINLOOM_SOURCE_DIR "/tests/data/capture/" + name;
}

}  // namespace einloom::testing
