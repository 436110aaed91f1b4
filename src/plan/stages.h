// The stages of `make_plan`, in order.
#pragma once

#include <set>

#include "plan/plan.h"

namespace einloom::plan {

/// A step for each node that computes. Each result gets a buffer, laid out like its operands.
Plan lower(const ir::Graph& graph, const PlanOptions& options = {});

/// Has each product and gather of a quantized or half-precision input read it as it is, or else a
/// decoded copy of its own. One copy for all would last from the forward to the backward pass.
void decode_where_needed(Plan& plan, const PlanOptions& options);

/// Makes one call of a product with an encoded operand, a product of low rank, and their sum.
void join_low_rank_products(Plan& plan);

/// Merges loops that hand values to each other or are neighbours over one operand, and drops the
/// stores that nobody needs any more.
void fuse(Plan& plan);

/// Moves each update of a weight up to where its gradient is still in the cache and can be freed,
/// and a small product up to where it frees a large operand.
/// With `epilogues`, a loop that alone reads a call's result moves up to it too.
void schedule(Plan& plan, const PlanOptions& options = {});

/// Lets updates and loops overwrite what nothing will read again, and copies the other updates.
void work_in_place(Plan& plan);

/// Whether `step` reads the result of `producer` row by row, and leaves its operands alone.
bool can_be_epilogue(const Step& producer, const Step& step);
void mark_epilogues(Plan& plan);

/// Places the temporaries in one arena, reusing memory once its contents are dead.
void assign_arena(Plan& plan);

/// Which steps read and write each buffer, by their positions.
class Usage {
 public:
  explicit Usage(const Plan& plan);

  const std::set<int>& readers(BufferId buffer) const { return readers_[buffer]; }
  const std::set<int>& writers(BufferId buffer) const { return writers_[buffer]; }
  /// The position of the last step that reads or writes `buffer`, or -1.
  int last_use(BufferId buffer) const;
  /// For each buffer that `step` reads or writes, the last step before `position` that writes it.
  /// That one follows the earlier ones in turn, of which a concatenation may have thousands.
  std::set<int> producers(const Step& step, int position) const;

  void add(const Step& step, int position);
  void remove(const Step& step, int position);

 private:
  std::vector<std::set<int>> readers_, writers_;
};

}  // namespace einloom::plan
