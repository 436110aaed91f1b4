#include "inspect/page/trace_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>
#include "capture/printable.h"

namespace einloom::inspect::page {
namespace {

std::string json_string(std::string_view text) {
  return nlohmann::json(capture::printable(text)).dump();
}

std::string event(char phase, std::int64_t nanoseconds, std::string_view more = "") {
  return fmt::format(",\n{{\"ph\":\"{}\",\"pid\":1,\"tid\":1,\"ts\":{}.{:03}{}}}", phase,
                     nanoseconds / 1000, nanoseconds % 1000, more);
}

std::string node_fields(const capture::GraphRecord& graph, std::size_t node) {
  const capture::TensorRecord& tensor = graph.tensors[graph.nodes[node].tensor];
  return fmt::format(
      R"(,"cat":"node","name":{},"args":{{"graph":{},"node":{},"name":{},"type":{},"site":{}}})",
      json_string(op_description(tensor)), graph.number, node, json_string(tensor.name),
      json_string(type_text(tensor)), json_string(site_text(graph, tensor)));
}

/// Up to the name of the device.
constexpr std::string_view trace_start = R"({"traceEvents":[
{"ph":"M","pid":1,"tid":1,"name":"thread_name","args":{"name":)";

}  // namespace

const OutputKind trace_output{"a trace that einloom exported",
                              [](std::string_view file) { return file.starts_with(trace_start); }};

TraceFile::TraceFile(const std::string& device)
    : events_(fmt::format("{}{}}}}}", trace_start, json_string(device))) {}

void TraceFile::enter(const std::vector<std::string>& path) {
  const std::size_t shared = std::ranges::mismatch(path, open_).in1 - path.begin();
  for (std::size_t depth = shared; depth < open_.size(); ++depth)
    events_ += event('E', nanoseconds_);
  for (std::size_t depth = shared; depth < path.size(); ++depth)
    events_ += event('B', nanoseconds_, R"(,"cat":"group","name":)" + json_string(path[depth]));
  open_ = path;
}

void TraceFile::add(const capture::GraphRecord& graph, const Times& times) {
  for (std::size_t node = 0; node < times.size(); ++node) {
    if (!times[node]) continue;
    std::vector<std::string> path = graph.tensors[graph.nodes[node].tensor].groups;
    path.insert(path.begin(), fmt::format("graph {}", graph.number));
    enter(path);
    events_ += event('B', nanoseconds_, node_fields(graph, node));
    nanoseconds_ += std::llround(*times[node] * 1e9);
    events_ += event('E', nanoseconds_);
  }
  enter({});
}

std::string TraceFile::text() const { return events_ + "\n]}\n"; }

}  // namespace einloom::inspect::page
