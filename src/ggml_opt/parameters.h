// What the optimizer keeps for each parameter, from one graph to the next.
#pragma once

#include <list>
#include <map>

#include "ggml_opt/tensors.h"

namespace einloom::ggml_opt {

struct Parameter {
  ggml_type type;
  Extents extents;
  // As last seen. The tensor may be gone.
  const ggml_tensor* tensor = nullptr;
  Location location;
  std::string name;
  /// Its first bytes after the last step, if it has memory of its own and no name.
  std::vector<std::byte> first_bytes;

  /// By the trainer's kinds of slot: moments, the accumulator, a master copy.
  std::map<std::string, OwnedTensor, std::less<>> slots;

  /// Made, as zeros, on first use.
  ggml_tensor& slot(std::string_view kind, ggml_backend_buffer_type_t memory);
  /// Sets `first_bytes`. Call it while the tensor is alive.
  void remember_values();
};

class Parameters {
 public:
  /// The records of one graph's parameters. A tensor is a known parameter if it has its memory, or
  /// else its name, or else, without a name, its values.
  std::vector<Parameter*> identify(std::span<ggml_tensor* const> tensors);
  /// Null unless a graph has had this parameter.
  Parameter* find(const ggml_tensor& tensor);

  void clear_accumulators();
  void clear_all_slots();

 private:
  std::list<Parameter> records_;
};

}  // namespace einloom::ggml_opt
