#include "models/finetune/run_data.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace einloom::models {
namespace {

std::int64_t choose_length(const FinetuneOptions& options, const Architecture& model) {
  constexpr std::int64_t usual = 512;
  const std::int64_t window = model.sliding_window.value_or(model.context);
  const std::int64_t length = options.length.value_or(std::min({usual, model.context, window}));
  if (length > model.context) {
    fail("--length is {}, but {} has a context of {} tokens", length, options.model, model.context);
  }
  if (length > window) {
    fail(
        "--length is {}, but {} has a sliding window of {} tokens, and training past it is not "
        "supported",
        length, options.model, window);
  }
  return length;
}

std::int64_t held_out_count(const FinetuneOptions& options, std::int64_t examples) {
  constexpr double usual_share = 0.05;
  constexpr std::int64_t usual_most = 200;
  const double share = options.validation_split.value_or(usual_share);
  const std::int64_t count = std::llround(share * static_cast<double>(examples));
  if (!options.validation_split) return std::min(count, usual_most);
  if (share > 0 && (count == 0 || count == examples)) {
    fail("--validation-split {} leaves none of the {} examples for {}", share, examples,
         count == 0 ? "validation" : "training");
  }
  return count;
}

/// As "3 lines (4, 8, 15)".
std::string some_of(std::span<const std::int64_t> lines) {
  constexpr std::size_t most = 5;
  if (lines.size() == 1) return fmt::format("line {}", lines.front());
  return fmt::format("{} lines ({}{})", lines.size(),
                     fmt::join(lines.first(std::min(most, lines.size())), ", "),
                     lines.size() > most ? ", ..." : "");
}

std::string warnings(const std::string& path, const Corpus& corpus, const CorpusOptions& options) {
  std::string text;
  if (!corpus.truncated_lines.empty()) {
    text += fmt::format("{}: truncated {} to {} tokens\n", path, some_of(corpus.truncated_lines),
                        options.length);
  }
  if (!corpus.dropped_lines.empty()) {
    text += fmt::format("{}: dropped {}, with nothing to learn in the first {} tokens\n", path,
                        some_of(corpus.dropped_lines), options.length);
  }
  if (!text.empty()) {
    text += fmt::format("{}: --length {} would keep all\n", path, corpus.needed_length);
  }
  if (!corpus.control_lines.empty() && !options.parse_special) {
    text += fmt::format(
        "{}: control tokens are spelled in {}, and stay text. --parse-special makes them tokens\n",
        path, corpus.is_plain_text ? "it" : some_of(corpus.control_lines));
  }
  return text;
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string summary(std::string_view title, const Packed& packed, const Corpus& corpus,
                    std::int64_t length) {
  return fmt::format("{:<12}{}, {} ({} with a loss) in {} of {}\n", title,
                     corpus.is_plain_text ? "plain text" : counted(packed.examples, "example"),
                     counted(packed.tokens, "token"), packed.learned,
                     counted(packed.rows.size(), "row"), length);
}

}  // namespace

RunData read_run_data(const FinetuneOptions& options, const Architecture& model,
                      const std::string& date) {
  const std::int64_t length = choose_length(options, model);
  const Tokenizer tokenizer(options.model);
  if (tokenizer.size() != model.vocabulary) {
    fail("{}: it is corrupt: it has {} tokens, but embeddings for {}", options.model,
         tokenizer.size(), model.vocabulary);
  }

  const CorpusOptions reading{length, options.parse_special, options.chat_template, date};
  Corpus corpus = read_corpus(options.data, options.model, tokenizer, reading);
  Corpus held{.is_plain_text = corpus.is_plain_text};
  if (options.validation.empty()) {
    const std::int64_t count = held_out_count(options, std::ssize(corpus.examples));
    held.examples = hold_out(corpus, count, options.seed);
  } else {
    held = read_corpus(options.validation, options.model, tokenizer, reading);
  }

  RunData data{
      length, pack(corpus.examples, length), {}, corpus.truncated_lines, corpus.dropped_lines};
  data.account = warnings(options.data, corpus, reading) +
                 warnings(options.validation, held, reading) +
                 summary("training", data.training, corpus, length);
  if (held.examples.empty()) {
    data.account += "validation  none\n";
  } else {
    data.validation = pack(held.examples, length);
    data.account += summary("validation", *data.validation, held, length);
  }
  return data;
}

}  // namespace einloom::models
