// Named buffers on one device: what `Weights` is a handle to.
#pragma once

#include <einloom/lora.h>
#include <einloom/results.h>
#include <einloom/weights.h>

#include <map>
#include <set>

#include "runtime/target.h"

namespace einloom {

/// The file from which all of the model's weights should have come.
struct CompleteFile {
  std::string path;  // empty if none was loaded
  std::vector<std::string> allow_missing;
  std::set<std::string> skipped;

  bool may_lack(const std::string& name) const;
  /// `similar` is a tensor that may have been meant, or empty.
  [[noreturn]] void fail_missing_weight(const std::string& name,
                                        std::string_view similar = {}) const;
};

namespace detail {

class Store {
 public:
  /// What last decided an entry's values, other than the model's own updates.
  enum class Source { init, set, file, training };

  /// What a state held before inference wrote to it.
  struct BeforeInference {
    bool was_initial = false;      // so that no file needs it
    std::vector<std::byte> bytes;  // otherwise; zeros at the end are left off
  };

  struct Entry {
    Stored stored;
    std::unique_ptr<Buffer> buffer;
    Source source = Source::set;
    bool used_as_weight = false;
    bool used_as_state = false;
    bool trained = false;             // at any time, by an optimizer
    bool goes_with_adapters = false;  // no adapter, but training with LoRA has changed it
    bool saved = false;               // by `Weights::save`, since it was last trained
    bool needs_base = false;          // an adapter that was loaded with no check of its base
    std::optional<double> alpha;      // with which this adapter was trained
    bool updated_in_training = false;
    /// Only while it holds what inference wrote (runtime/state_updates.h).
    std::optional<BeforeInference> before_inference;
    /// The file that it came from, if the model is expected to use it (runtime/unused_tensors.h).
    std::string expected_by;

    void overwritten_by(Source writer) {
      source = writer;
      expected_by.clear();
      before_inference.reset();
    }
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  Store(std::shared_ptr<Target> target, std::uint64_t seed)
      : target_(std::move(target)), seed_(seed) {}

  const std::shared_ptr<Target>& target() const { return target_; }
  std::uint64_t seed() const { return seed_; }
  /// Entries are never removed or replaced, since compiled programs point at their buffers.
  const Entries& entries() const { return entries_; }
  const Entry* find(std::string_view name) const;
  Entry& at(const std::string& name) { return entries_.at(name); }

  /// A new entry with these contents.
  Buffer& create(const std::string& name, const Stored& stored,
                 std::span<const std::byte> contents);
  /// A new entry in a buffer of this device, such as one from `Target::borrow`.
  Buffer& insert(const std::string& name, const Stored& stored, std::unique_ptr<Buffer> buffer);
  /// Moves in the entries of a store on the same device, whose names are all new here.
  void take_entries(Store& other) { entries_.merge(other.entries_); }
  /// The buffer of a graph's weight or state, created from its `Init` if it is new.
  Buffer& buffer_for(const ir::Input& input);

  /// Remembers that a traced function updates this tensor, which need not exist yet.
  void note_update(const std::string& name) { updated_.insert(name); }
  bool is_updated(const std::string& name) const { return updated_.contains(name); }

  /// The only way to change `Entry::alpha`, so that `AlphaCheck` notices.
  void set_alpha(Entry& adapter, std::optional<double> alpha) {
    if (adapter.alpha != alpha) ++alpha_changes_;
    adapter.alpha = alpha;
  }
  std::int64_t alpha_changes() const { return alpha_changes_; }

  /// Makes it an error to ask for a new weight, other than an adapter, that the file may not lack.
  void expect_all_weights_from(CompleteFile file) { complete_file_ = std::move(file); }
  const CompleteFile& complete_file() const { return complete_file_; }

  /// The names on which the results of a traced function have depended.
  const std::set<std::string>& needed() const { return needed_; }
  void note_needed(std::set<std::string> names) { needed_.merge(names); }

  /// Says that these are a copy of another process's weights, and that it writes their files.
  void leave_saving_to_leader() { saves_ = false; }
  bool saves() const { return saves_; }

  /// Options with which a trace sees the tensors that exist here.
  TraceOptions trace_options(bool training, const std::optional<LoraOptions>& lora = {}) const;
  /// A new key at every call, for programs that have no step count of their own.
  std::uint64_t next_random_key();
  /// A number for a trainer's random numbers, which no other trainer of these weights has.
  std::int64_t take_stream() { return streams_++; }
  /// For a trainer that has its number from a checkpoint.
  void reserve_stream(std::int64_t stream) { streams_ = std::max(streams_, stream + 1); }

 private:
  std::shared_ptr<Target> target_;
  std::uint64_t seed_;
  std::uint64_t keys_drawn_ = 0;
  std::int64_t streams_ = 0;
  std::int64_t alpha_changes_ = 0;
  Entries entries_;
  std::set<std::string> updated_, needed_;
  CompleteFile complete_file_;
  bool saves_ = true;
};

/// The library's way behind the public handles.
struct Access {
  static Device device(std::shared_ptr<Target> target) { return Device(std::move(target)); }
  static const std::shared_ptr<Target>& target(const Device& device) { return device.target_; }
  static Store& store(const Weights& weights) { return *weights.store_; }
  static const Tally& tally(const Results& results) { return results.tally_; }
  static Results results(const Tally& tally, std::vector<Array> predictions = {}) {
    Results results;
    results.tally_ = tally;
    results.predictions_ = std::move(predictions);
    return results;
  }
};

}  // namespace detail

using detail::Access;
using detail::Store;

/// The first values of the weight or state `input`.
Array initial_values(const ir::Input& input, std::uint64_t seed);

}  // namespace einloom
