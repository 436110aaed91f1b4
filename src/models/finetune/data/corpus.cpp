#include "models/finetune/data/corpus.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "models/finetune/data/rows.h"

namespace einloom::models {
namespace {

class CorpusReader {
 public:
  CorpusReader(Encoder& encoder, const ReadingOptions& options)
      : encoder_(encoder), options_(options) {}

  void add_file(const std::string& path) {
    const Container container(path);
    const std::int64_t before = std::ssize(corpus_.examples);
    forms_.clear();
    if (const std::string* text = container.plain_text()) {
      add_plain_text(*text, container.file());
    } else {
      add_rows(container);
    }
    const std::int64_t count = std::ssize(corpus_.examples) - before;
    if (count == 0) fail("{}: it has nothing to learn from", path);
    tell("data", container.plain_text() != nullptr
                     ? path + ": plain text"
                     : fmt::format("{}: {}, read as {}", path, counted(count, "example"),
                                   fmt::join(forms_, " and ")));
  }

  Corpus finish() && {
    if (!excluded_.empty())
      tell("skipped", describe(excluded_) + ", which the data marks as not to be learned");
    if (!with_markers_.empty())
      tell("markers", describe(with_markers_) + ": the template's markers became their tokens");
    if (!with_controls_.empty()) {
      tell("controls",
           describe(with_controls_) +
               ": special tokens in the data are read as plain text. --parse-special makes them "
               "tokens");
    }
    if (!corpus_.unused_keys.empty()) tell("not used", unused_keys_with_advice());
    return std::move(corpus_);
  }

 private:
  void tell(std::string_view title, const std::string& text) {
    corpus_.account += fmt::format("{:<12}{}\n", title, text);
  }

  std::string unused_keys_with_advice() const {
    const std::set<std::string>& keys = corpus_.unused_keys;
    const std::string list = fmt::format("{:?}", fmt::join(keys, ", "));
    if (!has_prose_) return list + ". --columns names those to use, as in --columns system=NAME";
    return fmt::format(
        "{}. To learn one as the answer to the text, add {:?}", list,
        "--columns=prompt=text,completion=" + (keys.contains("label") ? "label" : *keys.begin()));
  }

  void add(const Record& record, const Place& place) {
    Encoder::Encoded encoded = encoder_.encode(record);
    if (encoded.example.sequences.empty()) fail("its text is too short to learn from");
    if (encoded.has_markers) with_markers_.push_back(place);
    if (encoded.spells_control) with_controls_.push_back(place);
    has_prose_ |= record.form == "text";
    forms_.insert(record.form);
    encoded.example.place = place;
    corpus_.examples.push_back(std::move(encoded.example));
  }

  void add_plain_text(const std::string& text, const std::shared_ptr<const DataFile>& file) {
    try {
      add({.content = Prose{text, /*is_file=*/true}}, {file, 1});
    } catch (const Error& error) {
      fail("{}: {}", file->path, error.what());
    }
    corpus_.examples.back().kind = Example::Kind::plain_text;
  }

  void add_row(const RawRow& row, const Place& place) {
    if (!row.fault.empty()) throw Error(row.fault);
    const Record record = read_record(row.json, options_.columns, corpus_.unused_keys);
    // Corpora of prose have a row for each blank line.
    const auto* prose = std::get_if<Prose>(&record.content);
    if (prose != nullptr && prose->text.find_first_not_of(" \t\n") == std::string::npos) return;
    if (!record.is_excluded) return add(record, place);
    excluded_.push_back(place);
    corpus_.skipped.push_back(place);
  }

  void add_rows(const Container& container) {
    const std::size_t before = corpus_.examples.size();
    BadLines bad(container.file());
    container.for_each_row([&](const RawRow& row) {
      const Place place{container.file(), row.number};
      try {
        add_row(row, place);
      } catch (const TemplateFault&) {
        throw;
      } catch (const Error& error) {
        bad.add(row.number, error.what());
        if (options_.skip_bad_lines) corpus_.skipped.push_back(place);
      }
    });
    if (bad.count() == 0) return;
    const std::string& path = container.file()->path;
    if (corpus_.examples.size() == before)
      fail("{}: nothing in it can be learned. It has {}", path, bad.list());
    if (!options_.skip_bad_lines)
      fail("{}: it has {}\n--skip-bad-lines trains on the rest", path, bad.list());
    tell("skipped", path + ", " + bad.list());
  }

  Encoder& encoder_;
  const ReadingOptions& options_;
  Corpus corpus_;
  std::set<std::string_view> forms_;  // of the current file
  bool has_prose_ = false;
  std::vector<Place> excluded_, with_markers_, with_controls_;
};

}  // namespace

Corpus read_corpus(const std::vector<std::string>& paths, Encoder& encoder,
                   const ReadingOptions& options) {
  CorpusReader reader(encoder, options);
  for (const std::string& path : paths) reader.add_file(path);
  return std::move(reader).finish();
}

}  // namespace einloom::models
