// The input is the JSON of a moshi.cpp capture. Its data file is always the same.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "capture/reader.h"
#include "fuzz/target.h"
#include "support/files.h"

namespace einloom::fuzz {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t most_bytes = 1 << 20;

std::string shared_data() { return data_path("capture/moshi/all_ops.tensors"); }

void read(std::string_view input) {
  [[maybe_unused]] static const bool is_copied =
      std::filesystem::copy_file(shared_data(), scratch_path("input.tensors"));
  const capture::Reader reader(testing::write_file(scratch_path("input.json"), input));
  const capture::GraphRecord graph = reader.graph(0);
  const auto load = [&](capture::ValueId value, int index) {
    const capture::TensorRecord& tensor = graph.tensors.at(index);
    if (value != capture::no_value && span_bytes(tensor) <= most_bytes) reader.value(value, tensor);
  };
  for (const capture::NodeRecord& node : graph.nodes) {
    load(node.output, node.tensor);
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      load(node.inputs[i], graph.tensors[node.tensor].sources[i]);
  }
}

void copy_with_sources(const Json& from, const std::string& id, Json& to) {
  to[id] = from[id];
  for (const Json& source : from[id][1]) copy_with_sources(from, source, to);
}

/// One for each call, since a fuzzer does more with small inputs.
Seeds seeds() {
  Seeds seeds;
  for (const std::string name : {"all_ops", "gallocr", "quirks", "state_views"}) {
    const Json whole =
        Json::parse(testing::read_file(data_path("capture/moshi/" + name + ".json")));
    for (const auto& call : whole["tensor"].items()) {
      Json part = {{"groups", whole["groups"]},
                   {"forward_expand", Json::array({call.key()})},
                   {"nbytes", std::filesystem::file_size(shared_data())}};
      copy_with_sources(whole["tensor"], call.key(), part["tensor"]);
      seeds.push_back(part.dump());
    }
  }
  return seeds;
}

}  // namespace

const Target moshi_target{"moshi", read, seeds};

}  // namespace einloom::fuzz
