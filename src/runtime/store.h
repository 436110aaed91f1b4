// Named buffers on one device: what `Weights` is a handle to.
#pragma once

#include <einloom/lora.h>
#include <einloom/results.h>
#include <einloom/weights.h>

#include <map>

#include "runtime/target.h"

namespace einloom {
namespace detail {

class Store {
 public:
  struct Entry {
    Stored stored;
    std::unique_ptr<Buffer> buffer;
    bool used_as_weight = false;
    bool used_as_state = false;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  Store(std::shared_ptr<Target> target, std::uint64_t seed)
      : target_(std::move(target)), seed_(seed) {}

  const std::shared_ptr<Target>& target() const { return target_; }
  std::uint64_t seed() const { return seed_; }
  /// Entries are never removed or replaced, since compiled programs point at their buffers.
  const Entries& entries() const { return entries_; }
  const Entry* find(std::string_view name) const;

  /// A new entry with these contents.
  Buffer& create(const std::string& name, const Stored& stored,
                 std::span<const std::byte> contents);
  /// A new entry in a buffer of this device, such as one from `Target::borrow`.
  Buffer& insert(const std::string& name, const Stored& stored, std::unique_ptr<Buffer> buffer);
  /// Moves in the entries of a store on the same device, whose names are all new here.
  void take_entries(Store& other) { entries_.merge(other.entries_); }
  /// The buffer of a graph's weight or state, created from its `Init` if it is new.
  Buffer& buffer_for(const ir::Input& input);

  void mark_as_state(const std::string& name) { entries_.at(name).used_as_state = true; }

  /// Makes it an error, which names this file, to ask for a new weight other than an adapter. An
  /// empty path allows it again.
  void expect_all_weights_from(std::string path) { complete_file_ = std::move(path); }

  /// Says that these are a copy of another process's weights, and that it writes their files.
  void leave_saving_to_leader() { saves_ = false; }
  bool saves() const { return saves_; }

  /// Options with which a trace sees the tensors that exist here.
  TraceOptions trace_options(bool training, const std::optional<LoraOptions>& lora = {}) const;
  /// A new key at every call, for programs that have no step count of their own.
  std::uint64_t next_random_key();

 private:
  std::shared_ptr<Target> target_;
  std::uint64_t seed_;
  std::uint64_t keys_drawn_ = 0;
  Entries entries_;
  std::string complete_file_;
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

[[noreturn]] void fail_missing_weight(std::string_view path, std::string_view name);

/// The first values of the weight or state `input`.
Array initial_values(const ir::Input& input, std::uint64_t seed);

}  // namespace einloom
