#include "targets/cuda/nvidia/graph.h"

#include <algorithm>

namespace einloom::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;
constexpr std::string_view recording = "record a graph";

/// Makes what is enqueued next wait for these nodes, and for no other. The branches that this
/// leaves open need not be joined before the capture ends.
void continue_from(cudaStream_t stream, Nodes nodes) {
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                            cudaStreamSetCaptureDependencies),
        recording);
}

/// The nodes that end what was enqueued last.
Nodes last_nodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;  // without it, a query that would drop some fails
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        recording);
  return {nodes, nodes + count};
}

void enqueue_all(cudaStream_t stream, std::span<const Task> tasks) {
  std::vector<Nodes> ends;
  for (const Task& task : tasks) {
    Nodes before;
    for (int earlier : task.after)
      before.insert(before.end(), ends[earlier].begin(), ends[earlier].end());
    continue_from(stream, before);
    task.routine->enqueue(task.operands);
    ends.push_back(last_nodes(stream));
  }
}

}  // namespace

GraphExecutable capture(cudaStream_t stream, std::span<const Task> tasks) {
  // Relaxed, since a library loads its kernels, and may allocate, when it first launches them.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), recording);
  std::exception_ptr failure;
  try {
    enqueue_all(stream, tasks);
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  if (failure) std::rethrow_exception(failure);
  check(ended, recording);

  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get(), 0), "instantiate a graph");
  return GraphExecutable(executable);
}

}  // namespace einloom::cuda
