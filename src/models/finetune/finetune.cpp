#include "models/finetune/finetune.h"

#include <einloom/files.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "models/finetune/adaptation.h"
#include "models/finetune/agreement.h"
#include "models/finetune/base_file.h"
#include "models/finetune/hub.h"
#include "models/finetune/loss_curve.h"
#include "models/finetune/precision.h"
#include "models/finetune/run_data.h"
#include "models/finetune/run_notes.h"
#include "models/finetune/samples.h"
#include "models/finetune/setup.h"
#include "models/finetune/trained_file.h"
#include "models/finetune/training.h"
#include "storage/checksum.h"
#include "storage/mapped_file.h"

namespace einloom::models {
namespace {

using Outcome = FinetuneReport::Outcome;

constexpr const char* first_loss_note = "first validation loss";
constexpr const char* first_accuracy_note = "first validation accuracy";
constexpr const char* fitting_length_note = "length that fits the memory";
constexpr const char* sharing_note = "shares prefixes";

std::vector<std::int64_t> numbers_of(std::span<const Place> places) {
  std::vector<std::int64_t> numbers(places.size());
  std::ranges::transform(places, numbers.begin(), &Place::number);
  std::ranges::sort(numbers);
  return numbers;
}

std::string fingerprint_of_adapter(const std::string& path) {
  if (path.empty()) return "none";
  Checksum checksum;
  checksum.add(MappedFile(path).bytes());
  return fmt::format("a file with checksum {:08x}", checksum.value());
}

std::string in_words(double seconds) {
  if (seconds < 90) return counted(std::max(std::llround(seconds), 1LL), "second");
  if (seconds < 90 * 60) return counted(std::llround(seconds / 60), "minute");
  return fmt::format("{:.1f} hours", seconds / 3600);
}

class Run {
 public:
  explicit Run(const FinetuneOptions& options) : options_(options), files_(options.output) {}

  FinetuneReport complete() {
    in_every_process(cluster_, [&] {
      report_.model = options_.model = resolve_model(options_.model);
      data_files_ = find_data_files(options_.data, options_.validation);
    });
    if (writes()) cluster_.on_leader([&] { claim_outputs(); });
    if (!options_.output.empty() && !options_.only_evaluates()) find_checkpoint();
    try {
      in_every_process(cluster_, [&] { read_inputs(); });
      set_up();
      if (options_.full) in_every_process(cluster_, [&] { load_as_f32(*weights_, base_->file()); });
      in_every_process(cluster_, [&] { base_->require_unchanged(); });
      train();
    } catch (const Error&) {
      if (base_) base_->require_unchanged();  // the cause of whatever went wrong
      throw;
    }
    if (writes()) cluster_.on_leader([&] { write_results(); });
    cluster_.on_leader([&] { answer(); });
    return report_;
  }

 private:
  bool writes() const { return !options_.dry_run && !options_.only_evaluates(); }

  void tell(const std::string& text) const {
    if (cluster_.leads()) std::fputs(text.c_str(), stderr);
  }

  /// The curve's lock also guards the log and the checkpoint, whose names have the same stem.
  void claim_outputs() {
    files_.require_apart_from({options_.model, options_.chat_template, options_.adapter});
    files_.require_apart_from(data_files_.training);
    files_.require_apart_from(data_files_.validation);
    files_.prepare();
    output_.emplace(files_.output, options_.full ? full_model_output : adapter_output);
    curve_.emplace(files_.curve, curve_output);
    report_.checkpoint = files_.checkpoint;
    report_.log = files_.log;
    report_.curve = files_.curve;
  }

  void find_checkpoint() {
    resumes_ = cluster_.any(cluster_.leads() && may_exist(files_.state));
    if (!resumes_) return;
    cluster_.read_leaders_file(files_.notes, [&](const std::string& path) {
      const Array text = load_text(path);
      notes_ = {files_.checkpoint,
                {reinterpret_cast<const char*>(text.bytes().data()), text.bytes().size()}};
    });
    notes_.restore_defaults(options_);
  }

  Device open_device(const std::string& precision) const {
    return Device::open(options_.device, {.threads = options_.threads,
                                          .precision = precisions_by_name.at(precision)});
  }

  void read_inputs() {
    base_.emplace(options_.model);
    report_.precision =
        options_.precision.value_or(default_precision(options_.device, base_->file()));
    weights_.emplace(open_device(report_.precision), WeightsOptions{.seed = options_.seed});
    base_fingerprint_ = base_->fingerprint();
    notes_.require("--model", base_fingerprint_);
    const ModelFacts& facts = model_.emplace(base_->file()).facts();
    parse_targets(options_.targets, facts);
    limit_ = length_limit(options_, facts);
    if (options_.full) check_float_model(base_->file());  // it is copied once it is known to fit
    tokenizer_.emplace(options_.model);
    template_ =
        find_chat_template(*tokenizer_, options_.model, options_.chat_template, notes_.date());
    const std::optional<LoraAdapter> start = load_start();

    read_ = read_data(options_, data_files_, *tokenizer_, template_, limit_);
    if (read_.has_preferences && options_.full)
      fail(
          "preferences need the base as their reference, so they train an adapter. Leave out "
          "--full");
    const ExampleList& examples = read_.training.empty() ? read_.validation : read_.training;
    std::optional<UntrainedEnd> end;
    if (!options_.full && !notes_.has_old_defaults())
      end = find_untrained_end(options_.model, *tokenizer_, examples, options_.threads);
    adaptation_ = choose_adaptation(options_, facts, start, end, *tokenizer_);
    tell(read_.account + adaptation_.account);
    check_model(examples);
    // Only now, so that a device never holds the base twice.
    if (!options_.full && weights_->names().empty()) base_->file().load_into(*weights_);
    for (const auto& [name, a, b] : start ? start->weights : std::vector<AdaptedWeight>()) {
      weights_->set(name + ".lora_a", a);
      weights_->set(name + ".lora_b", b);
    }
  }

  void check_model(const ExampleList& examples) {
    // Rounded products would hide a state that outlasts its sequence, or look like one. bf16 has
    // too few digits to judge logits that lie far from 0, as GPT-2's do.
    const bool needs_f32 = model_->facts().has_state || report_.precision == "bf16";
    const std::string precision = needs_f32 ? "f32" : report_.precision;
    const bool is_apart = options_.full || precision != report_.precision;
    Weights weights = is_apart ? Weights(open_device(precision)) : *weights_;
    base_->file().load_into(weights);
    agreement_ = check_agreement(*model_, weights, examples, options_.threads,
                                 precisions_by_name.at(precision));
    report_.logit_error = agreement_.error;
    tell(fmt::format("{:<12}{}, logits match llama.cpp's (error {:.2g}, tolerance {:.2g})\n",
                     "model", model_->facts().architecture, agreement_.error,
                     agreement_.tolerance));
    if (agreement_.packs) return;
    tell(fmt::format(
        "{:<12}{}\n", "not packed",
        model_->is_literal()
            ? "this model needs llama.cpp's own masks, which grow with the square of the length"
            : "examples that share a row would mix"));
  }

  /// The adapter to continue from, which also knows its template.
  std::optional<LoraAdapter> load_start() {
    if (options_.adapter.empty()) return std::nullopt;
    LoraAdapter start = read_lora_adapter(options_.adapter);
    require_adapter_fits(start, base_->file());
    if (const std::string base = text_of_key(start.keys, base_fingerprint_key);
        !base.empty() && base != base_fingerprint_) {
      tell(fmt::format("{:<12}{} was trained on another file, of {:?}\n", "adapter", start.path,
                       text_of_key(start.keys, base_name_key)));
    }
    if (const std::string source = text_of_key(start.keys, chat_template_key);
        !source.empty() && source != template_.source && options_.chat_template.empty()) {
      template_.path = start.path;
      template_.source = source;
      template_.tool_source.clear();
    }
    return start;
  }

  void set_up() {
    const std::optional<double> noted = notes_.number(fitting_length_note);
    const std::optional<double> shared = notes_.number(sharing_note);
    report_.packs = !cluster_.any(!agreement_.packs);
    setup_.emplace(options_, *model_, report_.packs, *weights_, adaptation_, cluster_);
    setup_->arrange(read_, limit_, *tokenizer_,
                    noted ? std::optional(std::llround(*noted)) : std::nullopt,
                    shared ? std::optional(*shared != 0) : std::nullopt);
    read_.training.clear();
    read_.validation.clear();
    if (setup_->fitting_length()) notes_.set(fitting_length_note, *setup_->fitting_length());
    notes_.set(sharing_note, setup_->layout().shares_prefixes ? 1 : 0);
    in_every_process(cluster_, [&] { note_settings(); });

    const RunData& data = setup_->data();
    setup_->describe_in(report_);
    report_.has_preferences = read_.has_preferences;
    report_.truncated_lines = numbers_of(data.training.cut);
    report_.dropped_lines = numbers_of(data.training.dropped);
    report_.skipped_lines = numbers_of(read_.skipped);
    report_.unused_keys = read_.unused_keys;
    report_.needs_merging = adaptation_.needs_merging;
    if (read_.used_template) report_.chat_template = options_.chat_template;
    tell(data.account + show_example(setup_->shown_examples().front(), *tokenizer_) +
         setup_->account(report_));
  }

  /// All that decides the result, causes before their effects. A resumed run must have the same.
  void note_settings() {
    const LoraOptions lora = adaptation_.lora.value_or(LoraOptions{.rank = 16, .alpha = 32});
    const RunData& data = setup_->data();
    notes_.require("--full", options_.full);
    notes_.require("--adapter", fingerprint_of_adapter(options_.adapter));
    notes_.require("--rank", lora.rank);
    notes_.require("--alpha", lora.alpha);
    notes_.require("--dropout", lora.dropout);
    notes_.require("--targets", adaptation_.targets);
    notes_.require("--rate", setup_->rate());
    notes_.require("--weight-decay", options_.weight_decay);
    notes_.require("--beta", options_.beta);
    notes_.require("--seed", options_.seed);
    if (options_.length) notes_.require("--length", data.length);
    notes_.require("training data", fingerprint(data.training.examples));
    notes_.require("validation data", fingerprint(data.validation.examples));
    notes_.require("--length", data.length);
    notes_.require("--batch", setup_->plan().batch_text());
    notes_.require("number of steps", setup_->plan().steps());
    // These change only the rounding, so a resumed run may choose others.
    notes_.set("--device", options_.device);
    notes_.set("--precision", report_.precision);
  }

  void train() {
    Training training(setup_->stepper(), setup_->plan(), setup_->layout(),
                      setup_->data().validation.examples);
    if (!options_.dry_run) measure_start(training);
    if (options_.only_evaluates()) {
      report_.after = report_.before;
      if (!options_.dry_run) report_.outcome = Outcome::evaluated;
      return;
    }
    if (resumes_) {
      training.resume(files_);
      tell(fmt::format("{:<12}after step {}{}\n", "resuming", setup_->stepper().counters().steps,
                       notes_.are_migrated() ? " of a run of an earlier einloom, with its "
                                               "settings. The data cannot be compared with its own"
                                             : ""));
    }
    report_.expected_seconds = training.expected_seconds();
    tell(fmt::format("{:<12}{} {}\n", "time", setup_->may_end_early() ? "up to about" : "about",
                     in_words(*report_.expected_seconds)));
    if (options_.dry_run) return;

    cluster_.on_leader([&] { files_.begin(notes_.text(), resumes_); });
    training.run(files_, options_.checkpoint_every, [&] { keep_adapter(); }, report_);
  }

  void measure_start(Training& training) {
    if (const std::optional<double> loss = notes_.number(first_loss_note)) {
      report_.before = {*loss, notes_.number(first_accuracy_note).value_or(NAN)};
    } else if (const std::optional<Score> score = training.validate()) {
      report_.before = score;
      notes_.set(first_loss_note, report_.before->loss);
      notes_.set(first_accuracy_note, report_.before->accuracy);
    }
    if (report_.before && !options_.only_evaluates()) {
      tell(fmt::format("{:<12}validation {}\n", "before",
                       describe(*report_.before, report_.has_preferences)));
    }
  }

  std::string trained_template() const { return read_.used_template ? template_.source : ""; }

  void write_adapter_to(const Output& output) const {
    std::string name = text_of_key(base_->file().header().metadata, "general.name");
    if (name.empty()) name = std::filesystem::path(options_.model).stem();
    Metadata keys = {{base_fingerprint_key, base_fingerprint_}, {base_name_key, name}};
    if (!trained_template().empty()) keys[chat_template_key] = trained_template();
    write_adapter(output, *weights_,
                  {.architecture = model_->facts().architecture,
                   .alpha = adaptation_.lora->alpha,
                   .keys = keys});
  }

  void keep_adapter() const {
    if (!options_.full) write_adapter_to({files_.adapter, adapter_output});
  }

  void write_results() {
    draw_loss_curve(*curve_, files_.log,
                    report_.before ? std::optional(report_.before->loss) : std::nullopt);
    if (report_.outcome == Outcome::stopped) {
      if (may_exist(files_.adapter)) report_.stopped_adapter = files_.adapter;
      return;
    }
    base_->require_same(base_fingerprint_);
    if (options_.full) {
      write_full_model(*output_, *weights_, base_->file(), trained_template());
    } else {
      write_adapter_to(*output_);
    }
    files_.remove_checkpoint();
  }

  /// From the files, so it also shows that llama.cpp loads them.
  void answer() {
    const bool is_trained = report_.outcome == Outcome::trained;
    if ((!is_trained && report_.outcome != Outcome::evaluated) || adaptation_.needs_merging) return;
    const ExampleList& held_out = setup_->data().validation.examples;
    report_.samples_are_held_out = !held_out.empty();
    const ExampleList examples = held_out.empty() ? setup_->data().training.examples : held_out;
    setup_.reset();
    weights_.reset();
    std::optional<ModelFiles> after;
    if (is_trained)
      after = options_.full ? ModelFiles{files_.output} : ModelFiles{options_.model, files_.output};
    report_.samples = answer_samples(examples, options_.samples, *tokenizer_,
                                     {options_.model, options_.adapter}, after, options_.threads);
  }

  FinetuneOptions options_;
  const RunFiles files_;
  DataFiles data_files_;
  Cluster& cluster_ = Cluster::of_job();
  std::optional<Output> output_, curve_;  // of the leading process
  bool resumes_ = false;
  RunNotes notes_;

  std::optional<BaseFile> base_;
  std::string base_fingerprint_;
  std::optional<LanguageModel> model_;
  Agreement agreement_;
  std::optional<Tokenizer> tokenizer_;
  ChatTemplate template_;
  std::optional<Weights> weights_;
  LengthLimit limit_;
  ReadData read_;
  Adaptation adaptation_;
  std::optional<Setup> setup_;
  FinetuneReport report_;
};

}  // namespace

FinetuneReport finetune(const FinetuneOptions& options) {
  // Standard error may be a pipe whose reader has gone. That is no reason to lose the run.
  std::signal(SIGPIPE, SIG_IGN);
  return Run(options).complete();
}

}  // namespace einloom::models
