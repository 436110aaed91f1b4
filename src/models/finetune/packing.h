// Examples of any length as arrays of a few shapes, since each shape is compiled.
#pragma once

#include <einloom/array.h>

#include "models/decoder.h"
#include "models/finetune/data/example.h"

namespace einloom::models {

/// Examples that go together, as those of a step.
using Selection = std::vector<const Example*>;

Selection select_all(std::span<const Example> examples);

/// Puts items of these sizes in as few bins as it can, by best fit, the largest first. An item past
/// the capacity gets a bin of its own. Returns each bin's indices.
std::vector<std::vector<std::size_t>> fill_bins(std::span<const std::int64_t> sizes,
                                                std::int64_t capacity);

struct Layout {
  /// Sequences share a row up to this many tokens. A longer one has a row of its own.
  std::int64_t row = 512;
  /// No row is padded past this.
  std::int64_t widest = 512;
  /// The rows that a process runs at once. Without it, enough for efficient products.
  std::optional<std::int64_t> physical_batch;
  std::int64_t processes = 1;
  /// The first token is learned as the second, and read as itself.
  std::optional<std::pair<Token, Token>> relabelled;
  /// Without it, no sequence follows another in a row.
  bool packs = true;
  /// Without a physical batch, a process runs as many rows at once as stay within this, if that is
  /// more than products need on a CPU.
  std::int64_t tokens_at_once = 0;
  /// Whether the sequences of a row may share their first tokens, such as a system prompt.
  bool shares_prefixes = false;

  /// Of all processes together.
  std::int64_t rows_at_once(std::int64_t width) const;
};

/// Rows that run at once.
struct Block {
  struct Entry {
    const Sequence* sequence;
    bool is_rejected;
  };

  /// The two sides of a preference share a row, and no other does.
  std::vector<std::vector<Entry>> rows;
  std::int64_t width = 0;
  /// For preferences that are not packed: each sequence has one of so many equal parts of its row.
  std::int64_t parts = 0;
  /// Whether the `shared_prefix` of each row is left out of all but its first sequence.
  bool shares_prefixes = false;
};

/// How many first tokens all sequences of these examples have in common. None has a label.
std::int64_t shared_prefix(const Selection& examples);
/// The row that suits such a prefix.
std::int64_t row_behind_prefix(std::int64_t prefix);

std::vector<Block> pack(const Selection& examples, const Layout& layout);

/// Tokens and labels, then their positions if any row is packed, and the lengths of shared
/// prefixes. Last come the sides of preferences, or where the labels are if those are fewer than
/// the tokens.
std::vector<Array> to_arrays(const Block& block, const Layout& layout);

/// Arrays like those of the block that needs the most memory, if no step has more than `tokens`.
std::vector<Array> largest_arrays(const Layout& layout, std::int64_t tokens, bool has_preferences);

/// Of such arrays. `beta` is for preferences.
Loss loss_of_arrays(Trace& t, const Decoder& decode, std::vector<Tensor> arrays, double beta);

}  // namespace einloom::models
