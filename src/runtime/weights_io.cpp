// `Weights::save` and `Weights::load`.
#include <einloom/weights.h>

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "ops/adapters.h"
#include "runtime/load_selection.h"
#include "runtime/missing_state.h"
#include "runtime/store_file.h"
#include "runtime/unused_tensors.h"
#include "storage/weight_files.h"

namespace einloom {

void Weights::save(const std::string& path, const SaveOptions& options) const {
  if (!store_->saves()) return;
  if (store_->entries().empty()) {
    fail(
        "{}: not written, since there are no weights yet. A weight exists once it was set or "
        "loaded, or a program that uses it has run",
        path);
  }
  std::vector<TensorSource> tensors;
  for (const auto& [name, entry] : store_->entries()) {
    std::optional<TensorSource> source =
        options.caches ? source_of(name, entry, entry.trained, path)
                       : source_before_inference(name, entry, entry.trained, path);
    if (source) tensors.push_back(std::move(*source));
  }
  if (tensors.empty()) {
    fail(
        "{}: not written, since there is only state that inference wrote. To save that, pass "
        "{{.caches = true}}",
        path);
  }
  write_weight_file(path, tensors, describe_adapters(*store_));
  for (const auto& named : store_->entries()) store_->at(named.first).saved = true;
}

void Weights::load(const std::string& path, const LoadOptions& options) {
  const std::list<TensorFile> files = open_weight_files(path);
  const LoadSelection selection(path, files, options);
  std::list<StagedLoad> staged;
  for (const TensorFile& file : files) {
    staged.emplace_back(
        *store_, file, selection.tensors_of(staged.size()), StagedLoad::OtherType::convert,
        options.copy ? StagedLoad::Memory::own : StagedLoad::Memory::file, options.rename);
  }

  // Adapters add to a base, whose file stays the one that must be complete.
  const bool adds = files.size() == 1 && holds_only_adapters(files.front());
  CompleteFile complete = store_->complete_file();
  if (!adds || complete.path.empty()) complete = {path, {}, selection.skipped()};
  std::ranges::copy(options.allow_missing, std::back_inserter(complete.allow_missing));
  if (options.partial) complete.allow_missing = {"*"};
  if (!adds) {
    check_has_every_weight(*store_, complete, selection.tensors());
    check_existing_states(*store_, complete, selection.tensors());
  }
  check_whole_layers(*store_, path, selection.tensors(), options);

  for (StagedLoad& part : staged) part.commit();
  for (const FileTensor& tensor : selection.tensors()) {
    Store::Entry& entry = store_->at(tensor.info.name);
    entry.needs_base = is_adapter_name(tensor.info.name);
    if (expects_use(tensor.info, options)) entry.expected_by = path;
  }
  store_->expect_all_weights_from(std::move(complete));
}

}  // namespace einloom
