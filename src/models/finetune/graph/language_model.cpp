#include "models/finetune/graph/language_model.h"

#include <algorithm>

#include "base/error.h"
#include "models/finetune/graph/dry_run.h"

namespace einloom::models {
namespace {

std::int64_t whole_number_key(const Metadata& keys, const std::string& key) {
  const auto found = keys.find(key);
  const auto* value = found == keys.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
  return value != nullptr ? *value : 0;
}

void limit_length(ModelFacts& facts, const GgufHeader& header, const llama_model& model) {
  facts.length = LLAMA(model_n_ctx_train)(&model);
  facts.length_owner = "context";
  if (facts.length <= 0) fail("{}: it is corrupt: its context has no tokens", facts.path);
  // LongRoPE has other factors for a longer context than the graph is taken in.
  const std::int64_t short_context = whole_number_key(
      header.metadata, facts.architecture + ".rope.scaling.original_context_length");
  if (short_context <= 0 || short_context >= facts.length ||
      std::ranges::count(header.tensors, "rope_factors_long.weight", &GgufTensor::name) == 0)
    return;
  facts.length = short_context;
  facts.length_owner = "short context";
}

}  // namespace

void explain_refusal(const ModelFacts& facts, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    fail("{}: einloom cannot train this {} model: {}", facts.path, facts.architecture,
         error.what());
  }
}

const Matrix* ModelFacts::matrix(std::string_view name) const {
  const auto found = std::ranges::find(matrices, name, &Matrix::name);
  return found == matrices.end() ? nullptr : &*found;
}

LanguageModel::LanguageModel(const GgufModel& file)
    : facts_{file.path(), text_of_key(file.header().metadata, "general.architecture")} {
  if (text_of_key(file.header().metadata, "general.type") == "adapter")
    fail("{}: it is an adapter. Give the model that it was trained on", file.path());
  for (const GgufTensor& tensor : file.header().tensors) weight_shapes_[tensor.name] = tensor.shape;

  DryRun run(file.path(), weight_shapes_, {});
  facts_.vocabulary = LLAMA(vocab_n_tokens)(LLAMA(model_get_vocab)(&run.model()));
  facts_.width = LLAMA(model_n_embd)(&run.model());
  facts_.layers = LLAMA(model_n_layer)(&run.model());
  window_ = LLAMA(model_n_swa)(&run.model());
  limit_length(facts_, file.header(), run.model());
  if (facts_.vocabulary == 0) fail("{}: it has no vocabulary", file.path());
  try {
    read_common_graph(run);
  } catch (const Error&) {
    make_literal();
  }
  explain_refusal(facts_, [&] {
    if (!is_literal_) return note_weights(run, *common_);
    DryRun literal(file.path(), weight_shapes_, {.caches = Caches::kept, .rows = 1});
    note_weights(literal, graph_for(DryRun::usual_tokens));
  });
}

LanguageModel::Graph::Graph(std::span<const Snapshot> snapshots)
    : tensors(snapshots.back().tensors),
      output_product(find_output_product(tensors)),
      groups(find_groups(tensors, output_product)) {
  for (const Snapshot& each : snapshots) require_same_structure(tensors, each.tensors);
  for (int i = 0; i < std::ssize(tensors); ++i) {
    if (tensors[i].kind == GraphTensor::Kind::input) inputs.try_emplace(i, snapshots, i);
  }
}

void LanguageModel::read_common_graph(DryRun& run) {
  std::vector<Snapshot> snapshots;
  snapshots.reserve(GraphSizes::batches.size());
  for (const auto& [rows, width] : GraphSizes::batches)
    snapshots.push_back(run.decode(rows, width));
  common_.emplace(snapshots);
  sizes_.emplace(snapshots);
  facts_.has_state =
      std::ranges::count(common_->tensors, GraphTensor::Kind::state, &GraphTensor::kind) > 0;
  prepared_length_ = snapshots.back().width;
  note_reaches(snapshots.back(), prepared_length_);
}

const LanguageModel::Graph& LanguageModel::graph_for(std::int64_t width) const {
  if (!is_literal_) return *common_;
  if (!literal_graphs_.contains(width)) {
    DryRun run(facts_.path, weight_shapes_, {.caches = Caches::kept, .rows = 1, .tokens = width});
    // An input that is the same for other tokens is a constant.
    literal_graphs_.try_emplace(width, std::array{run.decode(1, width), run.decode(1, width)});
  }
  return literal_graphs_.at(width);
}

void LanguageModel::note_weights(DryRun& run, const Graph& graph) {
  for (const GraphTensor& each : graph.tensors) {
    if (each.kind == GraphTensor::Kind::weight) facts_.weights.emplace_back(each.tensor.name);
    const std::string_view op = ggml_op_desc(&each.tensor);
    if (op == "GELU" || op == "GEGLU") facts_.has_gelu = true;
  }
  facts_.output = graph.tensors[graph.tensors[graph.output_product].sources[0]].tensor.name;
  facts_.matrices = find_matrices(graph.tensors);
  try_adapters(run, facts_.architecture, facts_.matrices);
}

void LanguageModel::note_reaches(const Snapshot& snapshot, std::int64_t length) {
  for (int i = 0; i < std::ssize(common_->tensors); ++i) {
    if (common_->tensors[i].kind != GraphTensor::Kind::attention) continue;
    const std::int64_t seen = snapshot.tensors[i].attention.keys_seen;
    if (seen == length) {
      reaches_[i] = Reach::all;
    } else if (seen == window_) {
      reaches_[i] = Reach::window;
    } else if (window_ > 0 && seen == (length - 1) % window_ + 1) {
      reaches_[i] = Reach::chunk;
    } else {
      fail("its attention sees {} of {} tokens, by a rule that is not known", seen, length);
    }
  }
}

void LanguageModel::prepare_for(std::int64_t length) {
  if (is_literal_) return;
  constexpr std::int64_t step = DryRun::usual_tokens;
  const bool meets_window = prepared_length_ <= window_ && window_ < length;
  const bool has_tables = std::ranges::any_of(
      common_->inputs, [](const auto& input) { return input.second.is_table(); });
  if (length <= prepared_length_ || (!meets_window && !has_tables)) return;

  // Only a window needs the earlier tokens in the cache.
  const std::int64_t cached = meets_window ? divide_up(window_ + 2, step) * step : 0;
  DryRun run(facts_.path, weight_shapes_, {.context = cached});
  explain_refusal(facts_, [&] {
    for (std::int64_t start = 0; start < std::max(cached, has_tables ? length : 0); start += step) {
      const Snapshot snapshot = run.decode(1, step, start, start > 0 && start < cached);
      require_same_structure(common_->tensors, snapshot.tensors);
      if (start + step == cached) note_reaches(snapshot, cached);
      for (auto& [index, input] : common_->inputs) {
        if (input.is_table()) input.extend_table(snapshot.tensors[index].contents, start);
      }
    }
  });
  prepared_length_ = length;
}

}  // namespace einloom::models
