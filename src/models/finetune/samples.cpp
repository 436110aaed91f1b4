#include "models/finetune/samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "models/finetune/llama_runner.h"
#include "models/finetune/one_line.h"

namespace einloom::models {
namespace {

constexpr std::int64_t longest_answer = 96;
/// Enough of an old answer to see its kind. Each token is a pass through the model.
constexpr std::int64_t glimpse = 12;

struct Question {
  Tokens prompt, answer;
};

std::string spelled_in_short(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  constexpr std::size_t kept = 48;  // at each end
  const auto spelled = [&](std::span<const Token> part) {
    return on_one_line(tokenizer.spell({part.begin(), part.end()}));
  };
  if (tokens.size() <= 3 * kept) return spelled(tokens);
  return fmt::format("{} … {} tokens … {}", spelled(tokens.first(kept)), tokens.size() - 2 * kept,
                     spelled(tokens.last(kept)));
}

std::string marked(const Sequence& sequence, const Tokenizer& tokenizer) {
  constexpr int most_stretches = 8;
  const std::vector<bool>& learned = sequence.learned;
  std::string text;
  auto start = learned.begin();
  for (int stretch = 0; start != learned.end() && stretch < most_stretches; ++stretch) {
    const auto end = std::find(start, learned.end(), !*start);
    const std::string part = spelled_in_short(
        std::span(sequence.tokens).subspan(start - learned.begin(), end - start), tokenizer);
    text += *start ? "«" + part + "»" : part;
    start = end;
  }
  return start == learned.end() ? text : text + " …";
}

/// The first turn.
Question question_of(const Example& example) {
  constexpr std::int64_t opening = 32;
  const auto& [tokens, learned] = example.sequences.front();
  std::int64_t start = std::find(learned.begin(), learned.end(), true) - learned.begin();
  const std::int64_t end =
      std::find(learned.begin() + start, learned.end(), false) - learned.begin();
  if (start == 1) start = std::clamp<std::int64_t>(end / 2, 1, opening);
  return {{tokens.begin(), tokens.begin() + start},
          {tokens.begin() + start, tokens.begin() + std::min(end, start + longest_answer)}};
}

std::vector<Question> choose_questions(std::span<const Example> examples, std::int64_t count) {
  constexpr std::size_t most_considered = 1000, short_prompt = 512;
  std::vector<Question> questions;
  for (const Example& example : examples.first(std::min(examples.size(), most_considered))) {
    Question question = question_of(example);
    if (std::ranges::find(questions, question.prompt, &Question::prompt) == questions.end())
      questions.push_back(std::move(question));
  }
  std::ranges::sort(questions, {}, [&](const Question& question) {
    return std::max(question.prompt.size(), short_prompt);
  });
  questions.resize(std::min(std::ssize(questions), count));
  return questions;
}

/// A glimpse is of a model that has not learned the data, which is then no guess at its answer.
std::vector<std::string> answers_of(LlamaRunner& runner, std::span<const Question> questions,
                                    bool is_glimpse, const Tokenizer& tokenizer) {
  std::vector<std::string> answers;
  for (const auto& [prompt, expected] : questions) {
    const std::int64_t most =
        std::min(std::ssize(expected) * 3 / 2 + 4, is_glimpse ? glimpse : longest_answer);
    const Tokens answer = runner.answer(prompt, is_glimpse ? Tokens() : expected, most);
    answers.push_back(tokenizer.spell(answer) + (std::ssize(answer) == most ? "…" : ""));
  }
  return answers;
}

}  // namespace

std::string show_example(const Example& example, const Tokenizer& tokenizer) {
  std::string text = fmt::format("{:<12}{}, with «» around what is learned\n", "example",
                                 describe({&example.place, 1}));
  const bool is_pair = !example.rejected.empty();
  text += fmt::format("  {:<10}{}\n", is_pair ? "chosen" : "",
                      marked(example.sequences.back(), tokenizer));
  if (is_pair)
    text += fmt::format("  {:<10}{}\n", "rejected", marked(example.rejected.back(), tokenizer));
  if (example.sequences.size() > 1) {
    text += fmt::format("{:<12}The template rewrites the past, so this is the last of {}\n", "",
                        counted(std::ssize(example.sequences), "sequence"));
  }
  return text;
}

std::vector<Sample> answer_samples(std::span<const Example> examples, std::int64_t count,
                                   const Tokenizer& tokenizer, const ModelFiles& before,
                                   const std::optional<ModelFiles>& after, int threads) {
  const std::vector<Question> questions = choose_questions(examples, count);
  if (questions.empty()) return {};
  std::int64_t longest = 0;
  for (const Question& each : questions) longest = std::max(longest, std::ssize(each.prompt));
  LlamaRunner::Options options{before.adapter, longest + longest_answer, threads};
  std::optional<LlamaRunner> runner(std::in_place, before.model, options);
  const std::vector old_answers = answers_of(*runner, questions, after.has_value(), tokenizer);
  std::vector<std::string> new_answers;
  if (after) {
    options.adapter = after->adapter;
    if (after->model == before.model) {
      runner->use_adapter(options.adapter);
    } else {
      runner.emplace(after->model, options);
    }
    new_answers = answers_of(*runner, questions, /*is_glimpse=*/false, tokenizer);
  }

  std::vector<Sample> samples;
  for (std::size_t i = 0; i < questions.size(); ++i) {
    Tokens expected = questions[i].answer;
    if (!expected.empty() && tokenizer.ends_turn(expected.back())) expected.pop_back();
    samples.push_back({tokenizer.spell(questions[i].prompt), tokenizer.spell(expected),
                       old_answers[i], after ? std::optional(new_answers[i]) : std::nullopt});
  }
  return samples;
}

}  // namespace einloom::models
