#include "models/merge/merge.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "base/ggml_types.h"
#include "base/random.h"
#include "models/finetune/base_file.h"
#include "models/finetune/chat/chat_encoder.h"
#include "models/finetune/hub.h"
#include "models/finetune/run_files.h"
#include "models/finetune/run_notes.h"
#include "models/merge/merged_file.h"
#include "models/merge/modelfile.h"
#include "models/merge/peft.h"
#include "models/merge/predictions.h"
#include "models/merge/sample_text.h"
#include "runtime/free_memory.h"

namespace einloom::models {
namespace {

namespace fs = std::filesystem;

constexpr double least_kept = 0.5;

std::string modelfile_path(const std::string& output) {
  return (output.ends_with(".gguf") ? output.substr(0, output.rfind('.')) : output) + ".Modelfile";
}

class Merge {
 public:
  explicit Merge(const MergeOptions& options)
      : options_(options),
        base_(resolve_model(options.model), "Run the command again"),
        adapter_(read_any_adapter(options.adapter, base_.file())) {}

  MergeReport complete() {
    claim_outputs();
    note_adapter();
    observe_adapter();
    AtomicFile file(options_.output);
    write_model(file);
    if (predictions_) measure_merged();
    base_.require_unchanged();
    if (std::min(report_.kept(), report_.kept_in_weights) < least_kept) return report_;

    const std::optional<std::string> modelfile = modelfile_text();
    output_->check_again();
    file.commit();
    report_.written = true;
    if (!modelfile) return report_;
    modelfile_->write(*modelfile);
    report_.modelfile = modelfile_->path();
    return report_;
  }

 private:
  const std::string& model_path() const { return base_.file().path(); }
  std::uint64_t key(std::string_view use) const { return named_key(options_.seed, use); }

  void claim_outputs() {
    std::vector<std::string> inputs = options_.data;
    inputs.push_back(options_.adapter);
    for (const MappedFile& part : base_.file().parts()) inputs.push_back(part.path());
    if (const std::string* input =
            first_overwritten(inputs, {options_.output, modelfile_path(options_.output)}))
      fail("{}: the merge would overwrite this input. Choose another --output", *input);
    std::error_code absent;
    fs::create_directories(fs::path(options_.output).parent_path(),
                           absent);  // or `Output` says why
    output_.emplace(options_.output, merged_model_output);
    modelfile_.emplace(modelfile_path(options_.output), modelfile_output);
  }

  void note_adapter() {
    const std::string trained_on = text_of_key(adapter_.keys, base_fingerprint_key);
    if (!trained_on.empty() && trained_on != base_.fingerprint()) {
      const std::string name = text_of_key(adapter_.keys, base_name_key);
      report_.notes.push_back(fmt::format(
          "the adapter was trained on another file{}. That is fine if {} is the same model, "
          "quantized otherwise",
          name.empty() ? "" : fmt::format(", of {:.80?}", name), model_path()));
    }
    if (!adapter_.unused_tensors.empty()) {
      report_.notes.push_back(
          fmt::format("the adapter's {} norms, such as {:.80?}, are left out, as in llama.cpp",
                      adapter_.unused_tensors.size(), adapter_.unused_tensors.front()));
    }
  }

  const Tokenizer& tokenizer() {
    return tokenizer_ ? *tokenizer_ : tokenizer_.emplace(model_path());
  }

  ChatTemplate chat_template() {
    ChatTemplate found = find_chat_template(tokenizer(), model_path(), "", today());
    if (const std::string own = text_of_key(adapter_.keys, chat_template_key); !own.empty()) {
      found.path = adapter_.path;
      found.source = own;
    }
    return found;
  }

  /// Tensors can be merged even if llama.cpp cannot run the model, unless data was given for that.
  void observe_adapter() {
    if (options_.tokens == 0) return;
    if (!options_.data.empty()) {
      return observe_on(sample_data(options_, tokenizer(), chat_template(), key("data")));
    }
    try {
      std::size_t size = 0;
      for (const MappedFile& part : base_.file().parts()) size += part.bytes().size();
      if (size > free_host_memory().value_or(size)) fail("it is larger than the free memory");
      observe_on(sample_everyday_chats(tokenizer(), chat_template(), options_.tokens));
    } catch (const Error& error) {
      report_.notes.push_back(fmt::format("the model was not run: {}", error.what()));
      sketches_.clear();
      predictions_.reset();
    }
  }

  void observe_on(SampleText text) {
    std::fputs("running the model with its adapter\n", stderr);
    TextRunner runner(model_path(), &adapter_);
    if (std::ranges::any_of(types_,
                            [](const auto& pair) { return ggml_is_quantized(pair.second); })) {
      runner.run(text.calibration,
                 {.on_input = [&](const std::string& weight, std::span<const float> input) {
                   sketches_[weight].add(input);
                 }});
    }
    predictions_.emplace(runner, std::move(text.measurement));
    // The slightest change to the weights makes llama.cpp round other activations.
    constexpr float nearly_whole = 0.99F;
    divergences_ = {.tokens = predictions_->tokens(),
                    .base = predictions_->divergence_of(runner, 0),
                    .noise = predictions_->divergence_of(runner, nearly_whole)};
  }

  void write_model(AtomicFile& file) {
    report_.tensors = std::ssize(adapter_.weights);
    std::fprintf(stderr, "merging %zu tensors\n", adapter_.weights.size());
    const auto inputs_of = [&](const std::string& weight) { return sketches_[weight].moments(); };
    report_.kept_in_weights =
        write_merged_model(file, base_.file(), adapter_, types_, key("rounding"), inputs_of)
            .share();
    sketches_.clear();
    for (const GgufTensor& tensor : base_.file().header().tensors) {
      const auto type = types_.find(tensor.name);
      if (type == types_.end() || type->second == tensor.type) continue;
      report_.raised[{ggml_type_name(tensor.type), ggml_type_name(type->second)}].push_back(
          tensor.name);
    }
  }

  void measure_merged() {
    std::fputs("running the merged model\n", stderr);
    TextRunner runner(behind_links(options_.output) + ".partial");  // as `AtomicFile` names it
    divergences_.merged = predictions_->divergence_of(runner);
    report_.divergences = divergences_;
    // An adapter for one task may leave everyday chats nearly as they were.
    const double least_effect = options_.data.empty() ? 0.1 : 1e-6;
    const double effect = divergences_.base - divergences_.noise;
    if (effect < std::max(least_effect, 2 * divergences_.noise)) return;
    const double kept = (divergences_.base - divergences_.merged) / effect;
    report_.kept_in_outputs = kept > 0 ? std::min(kept, 1.0) : 0;  // NaN keeps nothing
  }

  std::optional<std::string> modelfile_text() {
    try {
      Modelfile file =
          make_modelfile(fs::path(options_.output).filename(), tokenizer(), chat_template());
      if (!file.caveat.empty()) report_.notes.push_back("the Modelfile differs: " + file.caveat);
      return std::move(file.text);
    } catch (const Error& error) {
      report_.notes.push_back(fmt::format("no Modelfile was written: {}", error.what()));
      return std::nullopt;
    }
  }

  const MergeOptions& options_;
  const BaseFile base_;
  const LoraAdapter adapter_;
  const std::map<std::string, ggml_type> types_ = merged_types(
      base_.file(), adapter_,
      options_.type.empty() ? std::nullopt : std::optional(ggml_type_named(options_.type)));
  std::optional<Output> output_, modelfile_;
  std::optional<Tokenizer> tokenizer_;
  std::map<std::string, MomentSketch> sketches_;
  std::optional<Predictions> predictions_;
  Divergences divergences_;
  MergeReport report_;
};

}  // namespace

MergeReport merge(const MergeOptions& options) { return Merge(options).complete(); }

}  // namespace einloom::models
