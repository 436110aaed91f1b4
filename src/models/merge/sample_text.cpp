#include "models/merge/sample_text.h"

#include <algorithm>
#include <cstdio>
#include <optional>

#include "base/error.h"
#include "base/random.h"
#include "models/finetune/data/corpus.h"
#include "models/finetune/data/data_files.h"
#include "models/merge/chat_frame.h"

namespace einloom::models {
namespace {

constexpr std::pair<const char*, const char*> everyday_chats[] = {
    {"Who are you, and what can you do?",
     "I am a language model. I can answer questions, explain ideas, translate, and help you to "
     "write or to correct a text."},
    {"Write a Python function that reverses a list.",
     "```python\ndef reverse(items):\n    return items[::-1]\n```\nThe slice makes a new list."},
    {"What is 17 times 24?", "17 × 24 = 17 × 20 + 17 × 4 = 340 + 68, which is **408**."},
    {"Why did the Roman Empire fall?",
     "No single cause explains it. Civil wars, plague, heavy taxes and invasions weakened the "
     "west, whose last emperor was deposed in 476."},
    {"Translate into French: the train leaves at noon, so don't be late.",
     "Le train part à midi, alors ne soyez pas en retard."},
    {"List the people and places as JSON: Ada met Charles in London.",
     R"({"people": ["Ada", "Charles"], "places": ["London"]})"},
    {"I have had a headache since Tuesday. What should I do?",
     "I'm sorry to hear that. Rest, drink water, and see a doctor if it gets worse or comes with "
     "a fever."},
    {"Tell me a short story.",
     "Every night the keeper climbed the stairs and lit the lamp. \"Someone is out there,\" she "
     "said, and one night someone was."},
    {"请用一句话介绍长城。", "长城是中国古代修建的防御工程。"},
    {"Is this review positive? \"Slow start, wonderful ending.\"",
     "Yes, mostly. The reviewer disliked the beginning, but ends with strong praise."},
    {"How do I cook rice?",
     "1. Rinse a cup of rice.\n2. Add two cups of water.\n3. Cover, and simmer for 15 minutes."},
    {"Draft an email that moves our meeting.",
     "Dear Sam,\n\nCould we meet on Friday at 10 instead? Sorry for the short notice.\n\nBest "
     "regards,\nAlex"},
};

constexpr std::int64_t longest_sequence = 8192;
constexpr std::int64_t most_learned = 256;  // of one sequence, so that several are seen

std::vector<Example> read_examples(const MergeOptions& options, const Tokenizer& tokenizer,
                                   const ChatTemplate& chat_template) {
  Encoder encoder(tokenizer, chat_template, {.longest = longest_sequence, .raw = options.raw});
  // A sample is enough, so a bad line is only named.
  Corpus corpus = read_corpus(find_data_files(options.data, {}).training, encoder,
                              {parse_columns(options.columns), /*skip_bad_lines=*/true});
  std::fputs(corpus.account.c_str(), stderr);
  return std::move(corpus.examples);
}

/// Prose has no prompt, so each piece of it can stand alone. The longest chats are left out.
std::vector<Example> with_prose_in_pieces(std::vector<Example> examples,
                                          const Tokenizer& tokenizer) {
  std::vector<Example> result;
  for (Example& example : examples) {
    const Sequence& first = example.sequences.front();
    if (example.kind == Example::Kind::whole) {
      if (example.longest() <= longest_sequence) result.push_back(std::move(example));
      continue;
    }
    for (std::int64_t start = 0; start < first.length(); start += most_learned) {
      const auto from = first.tokens.begin() + start;
      Tokens piece(from, from + std::min(most_learned, first.length() - start) + 1);
      if (tokenizer.adds_bos()) piece.front() = *tokenizer.bos();
      result.push_back({.sequences = {learning_from(std::move(piece), 1)}});
    }
  }
  return result;
}

/// Measuring takes four passes and calibrating one, so it gets a third of the tokens.
SampleText divide_examples(std::span<const Example> examples, std::int64_t tokens) {
  SampleText text;
  std::int64_t calibrated = 0, measured = 0;
  for (const Example& example : examples) {
    if (calibrated > 0 && calibrated + measured >= tokens) break;
    const bool measures = 2 * measured <= calibrated;
    for (Sequence sequence : example.sequences) {
      const auto first = std::ranges::find(sequence.learned, true) - sequence.learned.begin();
      sequence.tokens.resize(std::min(std::ssize(sequence.tokens), first + most_learned));
      sequence.learned.resize(sequence.tokens.size());
      (measures ? measured : calibrated) += sequence.length();
      (measures ? text.measurement : text.calibration).push_back(std::move(sequence));
    }
  }
  if (text.calibration.empty()) text.calibration = text.measurement;
  return text;
}

}  // namespace

SampleText sample_data(const MergeOptions& options, const Tokenizer& tokenizer,
                       const ChatTemplate& chat_template, std::uint64_t key) {
  std::vector<Example> examples =
      with_prose_in_pieces(read_examples(options, tokenizer, chat_template), tokenizer);
  if (examples.empty())
    fail("{}: it holds no example of up to {} tokens", options.data.front(), longest_sequence);
  for (std::size_t i = 1; i < examples.size(); ++i)
    std::swap(examples[i], examples[random_bits(key, i) % (i + 1)]);
  return divide_examples(examples, options.tokens);
}

SampleText sample_everyday_chats(const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                                 std::int64_t tokens) {
  std::optional<ChatRenderer> renderer;
  if (!chat_template.source.empty()) renderer.emplace(chat_template);
  std::vector<Example> examples;
  for (const auto& [request, answer] : everyday_chats) {
    std::optional<Turn> turn;
    if (renderer) turn = turn_after(*renderer, {{.role = "user", .content = request}});
    const std::string prompt = turn ? turn->prompt : std::string(request) + "\n";
    examples.push_back({.sequences = {encode_completion(tokenizer, prompt, answer)}});
  }
  return divide_examples(examples, tokens);
}

}  // namespace einloom::models
