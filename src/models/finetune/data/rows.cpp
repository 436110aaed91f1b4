#include "models/finetune/data/rows.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "models/finetune/data/json_text.h"
#include "models/finetune/python_process.h"
#include "storage/plain_file.h"

namespace einloom::models {
namespace {

constexpr std::string_view blank = " \t\n";
constexpr std::string_view parquet_magic = "PAR1";
constexpr const char* table_script =
#include <read_table.inc>
    ;

/// How files start that users mistake for their data.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> not_data = {{
    {"version https://git-lfs",
     "a Git LFS pointer, and not the data. Fetch the file with `git lfs pull`"},
    {"PK\x03\x04", "a ZIP archive or an Office document. Unpack it, or save it as CSV"},
    {"\xD0\xCF\x11\xE0", "an Office document. Save it as CSV or as text"},
    {"%PDF-", "a PDF. Extract its text, as with pdftotext"},
    {"{\\rtf", "an RTF document. Save it as plain text"},
    {"ARROW1", "an Arrow file. Save it as Parquet or as JSON Lines"},
    {"GGUF\x03", "a model"},
}};

/// zlib also reads what is not gzipped. Of a Parquet file this reads only the start.
std::string read_unzipped(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) fail("{}: cannot be opened: {}", path, std::strerror(errno));
  const auto check_size = [&](std::uintmax_t size) {
    if (size >= max_text_bytes)
      fail("{}: it is past the limit of {} GiB", path, max_text_bytes >> 30);
  };
  if (std::filesystem::is_regular_file(path)) check_size(std::filesystem::file_size(path));

  std::string bytes, piece(1 << 16, 0);
  for (int got = 0; (got = gzread(file.get(), piece.data(), piece.size())) > 0;) {
    check_size(bytes.size() + got);
    bytes.append(piece, 0, got);
    if (bytes.starts_with(parquet_magic)) break;
  }
  int status = Z_OK;
  const char* cause = gzerror(file.get(), &status);  // it starts with the path
  if (status != Z_OK) fail("cannot read {}", cause);
  return bytes;
}

std::string_view after_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(blank), text.size()));
}

bool starts_an_object(std::string_view text) {
  return text.starts_with('{') && after_blanks(text.substr(1)).starts_with('"');
}

/// A spreadsheet saves a table with tabs as .txt.
bool starts_with_header(std::string_view text) {
  constexpr std::array<std::string_view, 5> names = {"prompt", "instruction", "question",
                                                     "messages", "text"};
  const std::string line = lower_case(std::string(text.substr(0, text.find('\n'))));
  return line.find('\t') != std::string::npos &&
         std::ranges::any_of(names, [&](std::string_view name) {
           return fmt::format("\t{}\t", line).find(fmt::format("\t{}\t", name)) !=
                  std::string::npos;
         });
}

}  // namespace

std::string data_extension(const std::string& path) {
  const std::filesystem::path name = lower_case(path);
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

Container::Container(const std::string& path) : file_(std::make_shared<DataFile>(DataFile{path})) {
  const std::string bytes = read_unzipped(path), extension = data_extension(path);
  for (const auto& [start, kind] : not_data) {
    if (bytes.starts_with(start)) fail("{}: it is {}", path, kind);
  }
  if (bytes.starts_with(parquet_magic)) {
    format_ = Format::parquet;
    file_ = std::make_shared<DataFile>(DataFile{path, "row"});
    return;
  }
  if (extension == ".parquet") fail("{}: it is not a Parquet file, whatever its name", path);

  text_ = normalized_text(bytes, path);
  if (after_blanks(text_).empty()) fail("{}: it is empty", path);
  const std::string start = lower_case(std::string(after_blanks(text_).substr(0, 16)));
  if ((start.starts_with("<!doctype html") || start.starts_with("<html")) &&
      !extension.starts_with(".htm")) {
    fail("{}: it is a web page, as a failed download leaves. To train on it, name it .html", path);
  }
  format_ = format_of_text(extension);
  if (format_ != Format::text) return;
  text_.erase(text_.find_last_not_of(blank) + 1);
  text_.erase(0, text_.rfind('\n', text_.find_first_not_of(blank)) + 1);
}

Container::Format Container::format_of_text(const std::string& extension) const {
  const std::string_view text = after_blanks(text_);
  if (extension == ".csv" || extension == ".tsv" || starts_with_header(text)) return Format::csv;
  const bool named = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  const bool is_array = text.starts_with('[');
  if (!named && !starts_an_object(is_array ? after_blanks(text.substr(1)) : text) &&
      !(is_array && OrderedJson::accept(text))) {
    return Format::text;
  }
  const std::size_t length = json_value_length(text).value_or(text.size());
  const bool spans_lines = text.find('\n') < length;
  if (is_array && (spans_lines || after_blanks(text.substr(length)).empty()))
    return Format::json_values;
  // A line that lacks its end would also seem to span lines.
  return spans_lines && OrderedJson::accept(text.substr(0, length)) ? Format::json_values
                                                                    : Format::json_lines;
}

void Container::for_each_row(const std::function<void(const RawRow&)>& take) const {
  switch (format_) {
    case Format::text: return;
    case Format::json_lines: return read_lines(take);
    case Format::json_values: return read_values(take);
    case Format::csv:
    case Format::parquet: return read_table(take);
  }
}

void Container::read_lines(const std::function<void(const RawRow&)>& take) const {
  std::string_view text = text_;
  for (std::int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!after_blanks(line).empty()) take({number, line});
  }
}

/// The elements of an array, or objects that follow each other. They are parsed one by one, so the
/// limits are those of a line, and each has the number of the line on which it starts.
void Container::read_values(const std::function<void(const RawRow&)>& take) const {
  std::string_view text = text_;
  std::int64_t line = 1;
  const auto pass = [&](std::size_t count) {
    count = std::min(text.find_first_not_of(blank, count), text.size());
    line += std::ranges::count(text.substr(0, count), '\n');
    text.remove_prefix(count);
  };
  pass(0);
  const bool is_array = text.starts_with('[');
  if (is_array) pass(1);
  while (!text.empty() && !text.starts_with(']')) {
    const std::size_t length = json_value_length(text).value_or(0);
    if (length == 0) fail("{}: its JSON is broken or cut off, from line {} on", file_->path, line);
    take({line, text.substr(0, length)});
    pass(length);
    if (text.starts_with(',')) pass(1);
  }
  if (is_array && text.empty()) fail("{}: it is cut off: its JSON array has no end", file_->path);
  if (is_array) pass(1);
  if (!text.empty()) fail("{}: more follows the end of its JSON, in line {}", file_->path, line);
}

void Container::read_table(const std::function<void(const RawRow&)>& take) const {
  PythonProcess script(table_script, "tables need Python, and Parquet its module duckdb");
  const OrderedJson request =
      format_ == Format::csv ? OrderedJson{{"csv", text_}} : OrderedJson{{"parquet", file_->path}};
  script.send_line(request.dump(-1, ' ', false, OrderedJson::error_handler_t::replace));
  std::int64_t bytes = 0;
  while (const std::optional<std::string> line = script.next_line()) {
    bytes += std::ssize(*line);
    if (bytes >= max_text_bytes)
      fail("{}: its rows are past the limit of {} GiB", file_->path, max_text_bytes >> 30);
    const std::string_view rest = std::string_view(*line).substr(line->find(' ') + 1);
    const std::int64_t number = std::strtoll(line->c_str(), nullptr, 10);
    take(rest.starts_with('{') ? RawRow{number, rest} : RawRow{number, {}, std::string(rest)});
  }
  const PythonProcess::Ending ending = script.wait();
  if (ending.status != 0) fail("{}: {}", file_->path, ending.last_words);
}

}  // namespace einloom::models
