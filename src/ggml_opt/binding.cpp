#include "ggml_opt/binding.h"

#include <algorithm>

#include "base/error.h"
#include "lift/graph.h"
#include "runtime/ggml_borrower.h"

namespace einloom::ggml_opt {
namespace {

/// Null if the device cannot work on the tensor where it lies.
std::unique_ptr<Buffer> borrow(Target& target, const Stored& stored, ggml_tensor& tensor) {
  if (ggml_is_empty(&tensor) || ggml_nbytes(&tensor) != stored.type.bytes()) return nullptr;
  if (location_of(tensor).device_buffer == nullptr) {
    return target.borrow(stored, {static_cast<std::byte*>(tensor.data), ggml_nbytes(&tensor)});
  }
  auto* borrower = dynamic_cast<GgmlBorrower*>(&target);
  return borrower != nullptr ? borrower->borrow_tensor(stored, tensor) : nullptr;
}

void separate(Binding& first, Binding& second) {
  if (first.is_parameter && second.is_parameter) {
    fail("the parameters {} and {} share memory. To tie weights, use one tensor twice",
         describe(*first.tensor), describe(*second.tensor));
  }
  const auto changes = [](const Binding& binding) {
    return binding.is_written || binding.is_parameter;
  };
  if (changes(first)) second.must_copy = true;
  if (changes(second)) first.must_copy = true;
}

}  // namespace

void Binding::connect(Store& store, std::string wanted_name) {
  check_readable(*tensor);
  name = wanted_name.empty() ? "unnamed" : std::move(wanted_name);
  if (store.find(name) != nullptr) name += fmt::format(" #{}", store.entries().size());
  const Stored stored = lift::stored_type(*tensor);
  std::unique_ptr<Buffer> made = must_copy ? nullptr : borrow(*store.target(), stored, *tensor);
  is_copy = made == nullptr;
  buffer =
      &store.insert(name, stored, is_copy ? store.target()->allocate(stored) : std::move(made));
}

void Binding::disconnect() {
  buffer = nullptr;
  is_copy = false;
  location = location_of(*tensor);
}

void Binding::copy_in() const {
  if (buffer != nullptr && is_copy) buffer->write(lift::read_leaf(*tensor).bytes());
}

void Binding::copy_out() const {
  if (buffer != nullptr && is_copy) lift::write_leaf(*tensor, buffer->to_array());
}

void separate_overlapping(std::span<Binding* const> bindings) {
  std::vector<Binding*> sorted;
  std::ranges::copy_if(bindings, std::back_inserter(sorted),
                       [](const Binding* binding) { return binding->location.address != 0; });
  std::ranges::sort(sorted, {}, [](const Binding* binding) { return binding->location; });
  for (auto first = sorted.begin(); first != sorted.end(); ++first) {
    Location end = (*first)->location;
    end.address += ggml_nbytes((*first)->tensor);
    for (auto second = first + 1; second != sorted.end() && (*second)->location < end; ++second) {
      separate(**first, **second);
    }
  }
}

}  // namespace einloom::ggml_opt
