#include "models/finetune/corpus.h"

#include <algorithm>
#include <functional>
#include <span>

#include "base/error.h"
#include "models/finetune/chat_encoder.h"
#include "models/finetune/records.h"

namespace einloom::models {
namespace {

bool learns(const Sequence& sequence) { return std::ranges::count(sequence.learned, true) > 0; }

class CorpusReader {
 public:
  CorpusReader(const std::string& path, const Tokenizer& tokenizer, const CorpusOptions& options)
      : path_(path), tokenizer_(tokenizer), options_(options), bad_lines_(path) {}

  Corpus read(const std::string& model) && {
    std::vector<Record> records = read_records(path_, bad_lines_);
    std::vector<const Record*> chats;
    for (Record& record : records) {
      noting_faults(record, [&] {
        protect(record);
        switch (record.kind) {
          case Record::Kind::plain_text: return add_plain_text(record);
          case Record::Kind::text: return add_text(record);
          case Record::Kind::completion: return add_completion(record);
          case Record::Kind::chat: return chats.push_back(&record);
        }
      });
    }
    if (!chats.empty()) {
      ChatEncoder encoder(tokenizer_, find_template(model));
      for (const Record* chat : chats) add_chat(*chat, encoder);
    }
    bad_lines_.check();
    std::ranges::sort(corpus_.truncated_lines);
    std::ranges::sort(corpus_.dropped_lines);
    if (!corpus_.examples.empty()) return std::move(corpus_);
    if (corpus_.dropped_lines.empty()) fail("{}: it has no text to learn from", path_);
    fail("{}: no line has anything to learn within {} tokens. --length {} would keep all", path_,
         options_.length, corpus_.needed_length);
  }

 private:
  /// False if there was one.
  bool noting_faults(const Record& record, const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      if (record.kind == Record::Kind::plain_text) fail("{}: {}", path_, error.what());
      bad_lines_.add(record.line, error.what());
      return false;
    }
  }

  /// Keeps the record's text from becoming control tokens.
  void protect(Record& record) {
    std::vector<std::string*> texts = {&record.prompt, &record.text};
    for (Message& message : record.messages) {
      texts.insert(texts.end(), {&message.content, &message.reasoning});
    }
    bool spells = false;
    for (std::string* text : texts) {
      std::string marked = tokenizer_.as_text(*text);
      spells |= marked.size() != text->size();
      if (!options_.parse_special) *text = std::move(marked);
    }
    if (spells) corpus_.control_lines.push_back(record.line);
  }

  /// The tokenizer needs many times the memory of its text, so it gets a few lines at a time.
  Tokens encode_long(std::string_view text) const {
    constexpr std::size_t portion = 1 << 20;
    Tokens tokens;
    while (!text.empty()) {
      const std::size_t end = std::min(text.find('\n', portion), text.size() - 1) + 1;
      const std::string_view lines = text.substr(0, end);
      const Tokens more =
          tokens.empty() ? tokenizer_.encode_start(lines) : tokenizer_.encode_continuation(lines);
      tokens.insert(tokens.end(), more.begin(), more.end());
      text.remove_prefix(end);
    }
    return tokens;
  }

  /// Every token but the first is a label once. A piece starts with BOS if the model wants it, as
  /// in llama-perplexity, and else with the last token of the piece before.
  std::vector<Sequence> in_pieces(const Tokens& tokens) const {
    std::vector<Sequence> pieces;
    for (std::int64_t start = 0; start + 1 < std::ssize(tokens); start += options_.length) {
      const std::int64_t stop = std::min(start + options_.length + 1, std::ssize(tokens));
      Tokens piece(tokens.begin() + start, tokens.begin() + stop);
      if (tokenizer_.adds_bos()) piece.front() = *tokenizer_.bos();
      pieces.push_back(learning_from(std::move(piece), 1));
    }
    return pieces;
  }

  void add_plain_text(const Record& record) {
    corpus_.is_plain_text = true;
    for (Sequence& piece : in_pieces(encode_long(record.text))) {
      corpus_.examples.push_back({std::move(piece)});
    }
  }

  void add_text(const Record& record) {
    if (record.text.empty()) return;
    Tokens tokens = encode_long(record.text);
    end_with_eos(tokens, tokenizer_);
    if (tokens.size() > 1) corpus_.examples.push_back(in_pieces(tokens));
  }

  void add_example(Example example, const Record& record) {
    truncate(example, record.line);
    if (!example.empty()) corpus_.examples.push_back(std::move(example));
  }

  void add_completion(const Record& record) {
    add_example({encode_completion(tokenizer_, record.prompt, record.text)}, record);
  }

  void add_chat(const Record& record, ChatEncoder& encoder) {
    EncodedChat encoded = encoder.encode({record.messages}, options_.length);
    if (encoded.refusal) return bad_lines_.add(record.line, *encoded.refusal);
    add_example(std::move(encoded.sequences), record);
  }

  void truncate(Example& example, std::int64_t line) {
    bool cut = false;
    for (Sequence& sequence : example) {
      const std::int64_t length = std::ssize(sequence.tokens) - 1;
      corpus_.needed_length = std::max(corpus_.needed_length, length);
      if (length <= options_.length) continue;
      cut = true;
      sequence.tokens.resize(options_.length + 1);
      sequence.learned.resize(options_.length + 1);
      while (!sequence.learned.empty() && !sequence.learned.back()) {
        sequence.tokens.pop_back();
        sequence.learned.pop_back();
      }
    }
    std::erase_if(example, std::not_fn(learns));
    if (cut) (example.empty() ? corpus_.dropped_lines : corpus_.truncated_lines).push_back(line);
  }

  ChatTemplate find_template(const std::string& model) const {
    ChatTemplate found =
        find_chat_template(tokenizer_, model, options_.chat_template, options_.date);
    if (!found.source.empty()) return found;
    fail(
        "{}: it has no chat template, which \"messages\" need. Give one with --chat-template, and "
        "the same to llama-server with --chat-template-file",
        found.path);
  }

  const std::string& path_;
  const Tokenizer& tokenizer_;
  const CorpusOptions& options_;
  BadLines bad_lines_;
  Corpus corpus_;
};

}  // namespace

Corpus read_corpus(const std::string& path, const std::string& model, const Tokenizer& tokenizer,
                   const CorpusOptions& options) {
  return CorpusReader(path, tokenizer, options).read(model);
}

}  // namespace einloom::models
